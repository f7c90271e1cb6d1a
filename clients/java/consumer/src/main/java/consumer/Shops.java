package consumer;

import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

@Service
class Shops {
  private final Database db;

  Shops(Database db) {
    this.db = db;
  }

  @Cacheable(cacheNames = "shops", sync = true)
  public Shop find(long id) {
    return db.find(id);
  }

  @CacheEvict(cacheNames = "shops", key = "#id")
  public void rename(long id, String name) {
    db.rename(id, name);
  }
}
