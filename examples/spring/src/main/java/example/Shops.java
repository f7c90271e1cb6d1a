package example;

import io.cacheaside.Cacheaside;
import io.cacheaside.Entry;
import io.cacheaside.FilterKeeper;
import io.cacheaside.Region;
import java.time.Duration;
import org.springframework.data.redis.serializer.JacksonJsonRedisSerializer;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Shops by id, with null caching, an existence filter, and two ways to meet an expired value. */
@Service
class Shops {
  record Shop(long id, String name, long version) {}

  enum Strategy {
    /** One caller loads, and the others wait for it. */
    MUTEX,
    /** Everyone gets the old value at once, while it is refreshed in the background. */
    LOGICAL
  }

  private static final String PREFIX = "shop:";

  private final JdbcClient db;
  private final Cacheaside cache;
  private final Region<Shop> shops;

  Shops(JdbcClient db, Cacheaside cache) {
    this.db = db;
    this.cache = cache;
    shops =
        cache
            .region(new JacksonJsonRedisSerializer<>(Shop.class))
            .ttl(Duration.ofSeconds(30))
            .grace(Duration.ofMinutes(10))
            .version(Shop::version)
            .primary()
            .maxWait(Duration.ofSeconds(3));
  }

  Entry<Shop> find(long id, Strategy strategy) {
    Region<Shop> region = strategy == Strategy.MUTEX ? shops.noStale() : shops.background();
    return region.getEntry(PREFIX + id, () -> select(id));
  }

  /** Inserts or renames. The write also tells the filter of a new id, and drops a cached null. */
  @Transactional
  public void save(long id, String name) {
    shops.writeThrough(
        PREFIX + id,
        () -> {
          db.sql(
                  "insert into shop (id, name) values (?, ?) on duplicate key update name = values(name), version = version + 1")
              .params(id, name)
              .update();
          return select(id);
        });
  }

  /**
   * One process rebuilds it before its TTL, and when Redis restarts. Until then reads still work.
   */
  public FilterKeeper keepFilter() {
    return cache
        .filter(PREFIX)
        .keep(
            100_000,
            Duration.ofMinutes(15),
            () -> db.sql("select id from shop").query(Long.class).stream().map(id -> PREFIX + id));
  }

  private Shop select(long id) {
    return db.sql("select id, name, version from shop where id = ?")
        .param(id)
        .query(Shop.class)
        .optional()
        .orElse(null);
  }
}
