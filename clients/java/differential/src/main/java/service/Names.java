package service;

import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

/** Cached reads and writes on MyBatis. */
@Service
public class Names {
  private final ProductMapper mapper;
  private final Checkpoints checkpoints;

  Names(ProductMapper mapper, Checkpoints checkpoints) {
    this.mapper = mapper;
    this.checkpoints = checkpoints;
  }

  @Cacheable("names")
  public String find(long id) {
    return checkpoints.load(id, () -> mapper.name(id));
  }

  @Cacheable(cacheNames = "names", sync = true)
  public String findSync(long id) {
    return checkpoints.load(id, () -> mapper.name(id));
  }

  @CacheEvict(cacheNames = "names", key = "#id")
  public void rename(long id, String name) {
    checkpoints.write(id, () -> mapper.rename(id, name));
  }
}
