package consumer;

import io.cacheaside.Buffer;
import io.cacheaside.Cacheaside;
import io.cacheaside.Counter;
import io.cacheaside.Entry;
import io.cacheaside.Purge;
import io.cacheaside.Region;
import io.cacheaside.Row;
import io.cacheaside.spring.CacheasideCacheManager;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;

/** Runs the code that docs/java.md shows, and fails if it does not cache. */
@SpringBootApplication
@EnableCaching
public class Consumer {
  @Bean
  CacheasideCacheManager.Customizer tagShops() {
    return (name, region) -> name.equals("shops") ? region.tags("shops") : region;
  }

  public static void main(String[] args) throws ReflectiveOperationException {
    try (var context = SpringApplication.run(Consumer.class, args)) {
      Assert.isInstanceOf(CacheasideCacheManager.class, context.getBean(CacheManager.class));
      context
          .getBean(StringRedisTemplate.class)
          .delete(List.of("shop:1", "shop:2", "shop:3", "shop:42"));
      Database db = context.getBean(Database.class);
      annotations(context.getBean(Shops.class), db);
      client(context.getBean(Cacheaside.class), db);
      near(context.getBean(Cacheaside.class));
      String factory = context.getBean(RedisConnectionFactory.class).getClass().getSimpleName();
      String found = factory + " " + health(context);
      Assert.state(found.equals(context.getEnvironment().getProperty("expect")), found);
    }
  }

  /** By reflection, because the endpoint's package depends on Boot's version. */
  private static Object health(ApplicationContext context) throws ReflectiveOperationException {
    if (!context.containsBean("cacheasideHealthIndicator")) {
      return "none";
    }
    Object endpoint = context.getBean("healthEndpoint");
    Object health =
        endpoint
            .getClass()
            .getMethod("healthForPath", String[].class)
            .invoke(endpoint, (Object) new String[] {"cacheaside"});
    return health.getClass().getMethod("getStatus").invoke(health);
  }

  private static void near(Cacheaside cache) {
    Assert.state(
        !ClassUtils.isPresent("com.github.benmanes.caffeine.cache.Caffeine", null),
        "Boot could choose Caffeine");
    Region<String> names = cache.region(RedisSerializer.string()).near();
    long end = System.nanoTime() + Duration.ofSeconds(30).toNanos();
    while (cache.count(Counter.NEAR_HITS) == 0) {
      Assert.state(System.nanoTime() < end, "no near hit");
      names.get("name:42", () -> "old");
    }
    cache.invalidate("name:42");
    Assert.state("new".equals(names.get("name:42", () -> "new")), "an old copy");
  }

  private static void annotations(Shops shops, Database db) {
    for (String name : List.of("old", "new")) {
      shops.rename(7, name);
      Assert.state(name.equals(shops.find(7).name()) && name.equals(shops.find(7).name()), "stale");
    }
    Assert.state(db.queries.getAndSet(0) == 2, "not cached");
  }

  private static void client(Cacheaside cache, Database db) {
    @SuppressWarnings("unchecked")
    RedisSerializer<Shop> serializer =
        (RedisSerializer<Shop>) (RedisSerializer<?>) RedisSerializer.java();
    cache.write("shop:42", () -> db.rename(42, "Noodles"));

    Region<Shop> shops = cache.region(serializer).ttl(Duration.ofMinutes(5)).version(Shop::version);

    Shop shop = shops.get("shop:42", () -> db.find(42));
    Entry<Shop> entry = shops.getEntry("shop:42", () -> db.find(42));
    Map<Long, Shop> some = shops.getMany(List.of(1L, 2L, 42L), id -> "shop:" + id, db::findAll);
    long stored = shops.preload(List.of(1L, 2L, 3L), id -> "shop:" + id, db::findAll);
    Assert.state(
        entry.status() == Entry.Status.HIT && some.equals(Map.of(42L, shop)) && stored == 3,
        "reads");

    Shop renamed = shops.writeThrough("shop:42", () -> db.rename(42, "Dumplings"));
    Shop mine = shops.minVersion(renamed.version()).get("shop:42", () -> db.find(42));
    cache
        .filter("shop:")
        .build(1_000_000, Duration.ofHours(1), () -> db.streamIds().map(id -> "shop:" + id));
    Assert.state(mine.equals(renamed) && shops.get("shop:9", () -> db.find(9)) == null, "writes");
    Assert.state(db.queries.get() == 3, "too many queries");

    cache.purge(Purge.tags("city:oslo"));
    cache.purge(Purge.prefixes("shop:").soft());
    Assert.state(
        shops.noStale().getEntry("shop:42", () -> db.find(42)).status() == Entry.Status.LOADED,
        "purge");
    cache.filter("shop:").drop();

    Buffer views = cache.buffer("views");
    views.add(42, 1);
    views.add(42, 2);
    List<Row> saved = new ArrayList<>();
    views.worker((rows, batch) -> saved.addAll(rows)).flush();
    Assert.state(saved.size() == 1 && saved.get(0).sum() == 3, "write-behind");
  }
}
