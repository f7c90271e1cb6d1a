package differential;

import static org.assertj.core.api.Assertions.assertThat;

import com.jayway.jsonpath.JsonPath;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;

/** Boot's properties, its customizer and its actuator. */
class SettingsTest {
  @OnBoth
  void eachSideRunsOnItsOwnCacheManager(App app) {
    String origin = app.side == Side.STOCK ? "org.springframework.data.redis." : "io.cacheaside.";
    assertThat(app.bean(CacheManager.class).getClass().getName()).startsWith(origin);
  }

  @OnBoth
  void theCustomizersTtlsApply(App app) {
    assertLoadLasts(app, "rates", Duration.ofSeconds(10));
    assertLoadLasts(app, "countries", Duration.ofDays(1));
  }

  @OnBoth
  void aCacheNameWithAColonOrADotKeepsItsTtl(App app) {
    assertLoadLasts(app, "shop:prices", Duration.ofHours(2));
    assertLoadLasts(app, "shop.stock", Duration.ofHours(3));
  }

  @OnBoth
  void otherCachesHaveTheTtlOfTheProperty(App app) {
    assertLoadLasts(app, "products", Duration.ofMinutes(10));
    assertLoadLasts(app, "undeclared", Duration.ofMinutes(10));
  }

  @OnBoth
  void aTtlFunctionSeesTheValue(App app) {
    long id = Database.newId();
    app.cache("offers").put(id, 5);
    assertThat(app.timeToLive("offers", id)).isBetween(Duration.ofHours(4), Duration.ofHours(5));
  }

  @OnBoth
  void aPutLastsForItsWholeTtl(App app) {
    long id = Database.newId();
    app.cache("countries").put(id, "Norway");
    assertThat(app.timeToLive("countries", id))
        .isBetween(Duration.ofDays(1).minusMinutes(1), Duration.ofDays(1));
  }

  @OnBoth
  void aNullLastsNoLongerThanOnStock(App app) {
    long id = Database.newId();
    app.cache("rates").get(id, () -> null);
    app.cache("countries").get(id, () -> null);
    assertThat(app.timeToLive("rates", id))
        .isPositive()
        .isLessThanOrEqualTo(Duration.ofSeconds(10));
    assertThat(app.timeToLive("countries", id))
        .isPositive()
        .isLessThanOrEqualTo(app.side == Side.OURS ? Duration.ofSeconds(30) : Duration.ofDays(1));
  }

  @OnBoth
  void actuatorCountsHitsMissesAndPuts(App app) {
    Cache cache = app.cache("counted");
    long id = Database.newId();
    cache.get(id);
    cache.put(id, "tea");
    cache.get(id);
    cache.get(id, () -> "unused");
    assertThat(metric(app, "cache.gets?tag=cache:counted&tag=result:hit")).isEqualTo(2);
    assertThat(metric(app, "cache.gets?tag=cache:counted&tag=result:miss")).isEqualTo(1);
    assertThat(metric(app, "cache.puts?tag=cache:counted")).isEqualTo(1);
  }

  @OnBoth
  void declaredCachesAreListedBeforeTheirFirstUse(App app) {
    Map<String, Object> caches =
        JsonPath.read(app.http.get("/actuator/caches"), "$.cacheManagers.cacheManager.caches");
    assertThat(caches).containsKeys("catalog", "counted", "rates", "shop:prices");
  }

  @OnBoth
  void actuatorFlushesACacheThatOnlyAnotherInstanceHasUsed(App app) {
    Cache another = App.of(app.side, Setup.TRANSACTION_AWARE).cache("catalog");
    for (String flush : List.of("/actuator/caches/catalog", "/actuator/caches")) {
      long id = Database.newId();
      another.get(id, () -> "tea");
      assertThat(another.get(id)).isNotNull();
      assertThat(app.http.delete(flush)).isEmpty();
      assertThat(another.get(id)).isNull();
    }
  }

  @OnBoth
  void theServiceIsHealthy(App app) {
    assertThat(app.http.get("/actuator/health")).contains("\"status\":\"UP\"");
  }

  private static void assertLoadLasts(App app, String cache, Duration ttl) {
    long id = Database.newId();
    long began = System.nanoTime();
    app.cache(cache).get(id, () -> "value");
    Duration left = app.timeToLive(cache, id);
    Duration shortest = app.side == Side.OURS ? ttl.multipliedBy(9).dividedBy(10) : ttl;
    // The server counts in whole milliseconds.
    assertThat(left)
        .as(cache)
        .isBetween(shortest.minusNanos(System.nanoTime() - began).minusMillis(2), ttl);
  }

  private static double metric(App app, String query) {
    String answer = app.http.get("/actuator/metrics/" + query);
    assertThat(answer).as(query).startsWith("{");
    return JsonPath.read(answer, "$.measurements[0].value");
  }
}
