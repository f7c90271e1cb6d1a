package example;

import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Project names, cached by Spring's annotations alone. */
@Service
class Projects {
  private final JdbcClient db;

  Projects(JdbcClient db) {
    this.db = db;
  }

  @Cacheable(cacheNames = "projects", sync = true)
  public String name(long project) {
    return db.sql("select name from project where id = ?")
        .param(project)
        .query(String.class)
        .single();
  }

  @Transactional
  @CacheEvict(cacheNames = "projects", key = "#project")
  public void rename(long project, String name) {
    db.sql("update project set name = ? where id = ?").params(name, project).update();
  }
}
