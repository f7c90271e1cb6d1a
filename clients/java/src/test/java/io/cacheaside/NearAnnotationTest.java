package io.cacheaside;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.spring.CacheasideCacheManager;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.StringRedisSerializer;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.context.request.RequestAttributes;
import org.springframework.web.context.request.RequestContextHolder;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** The near cache under Spring's annotations and its Cache interface. */
class NearAnnotationTest extends NearFixture {
  private static ConfigurableApplicationContext context;
  private final Annotated shops = context.getBean(Annotated.class);
  private final Later later = context.getBean(Later.class);
  private final Cacheaside client = context.getBean(Cacheaside.class);
  private final String stored = "cacheaside:shops::" + key;

  /** Methods whose work ends after they return. */
  static class Later {
    @Cacheable(cacheNames = "shops", key = "#id")
    public Mono<String> plain(String id, Supplier<Mono<String>> body) {
      return body.get();
    }

    @Cacheable(cacheNames = "shops", key = "#id", sync = true)
    public Mono<String> sync(String id, Supplier<Mono<String>> body) {
      return body.get();
    }

    @CachePut(cacheNames = "shops", key = "#id")
    public Mono<String> put(String id, Supplier<Mono<String>> body) {
      return body.get();
    }

    @Cacheable(cacheNames = "shops", key = "#id")
    public CompletableFuture<String> future(String id, Supplier<CompletableFuture<String>> body) {
      return body.get();
    }

    @Cacheable(cacheNames = "shops", key = "#id", sync = true)
    public CompletableFuture<String> syncFuture(
        String id, Supplier<CompletableFuture<String>> body) {
      return body.get();
    }

    @CacheEvict(cacheNames = "shops", key = "#id")
    public Mono<String> evict(String id) {
      return Mono.just(id);
    }

    @CacheEvict(cacheNames = "shops", key = "#id")
    public CompletableFuture<String> evictFuture(String id) {
      return completedFuture(id);
    }

    @CacheEvict(cacheNames = "shops", key = "#id", beforeInvocation = true)
    public Mono<String> evictAndThrow(String id) {
      throw new IllegalStateException("broken");
    }

    @CacheEvict(cacheResolver = "keeping", key = "#id")
    public CompletableFuture<String> evictThroughKept(String id) {
      return completedFuture(id);
    }

    @Bean
    static CacheResolver keeping(ObjectProvider<CacheManager> manager) {
      Supplier<Cache> kept = SingletonSupplier.of(() -> manager.getObject().getCache("shops"));
      return operation -> List.of(kept.get());
    }
  }

  @BeforeAll
  static void start() {
    context =
        Annotated.start(
            shared(),
            List.of(Later.class),
            "cacheaside.defaults.near=true",
            "cacheaside.caches.other.near=false",
            "cacheaside.caches.trusted.immutable=true",
            "cacheaside.near-size=1MB");
  }

  @AfterAll
  static void stop() {
    context.close();
  }

  private static Cache cache(String name) {
    return context.getBean(CacheManager.class).getCache(name);
  }

  private List<Function<String, String>> reads() {
    return List.of(
        row -> shops.plain(key, () -> row),
        row -> shops.sync(key, () -> row),
        row -> shops.future(key, () -> row).join(),
        row -> shops.syncFuture(key, () -> row).join(),
        row -> later.plain(key, () -> Mono.justOrEmpty(row)).block(),
        row -> later.sync(key, () -> Mono.justOrEmpty(row)).block(),
        row -> cache("shops").get(key, () -> row),
        row -> cache("shops").retrieve(key, () -> completedFuture(row)).join());
  }

  @Test
  void everyKindOfReadTakesCopiesAndSeesAnEviction() {
    for (Function<String, String> read : reads()) {
      for (String row : Arrays.asList("old", null, "new")) {
        shops.evict(key);
        assertThat(read.apply(row)).isEqualTo(row);
        Waits.until(() -> isNearHit(client, () -> assertThat(read.apply(row)).isEqualTo(row)));
      }
    }
    assertThat(nearHit(client, () -> cache("shops").get(key)).get()).isEqualTo("new");
    assertThat(nearHit(client, () -> cache("shops").retrieve(key).join()))
        .extracting("value")
        .isEqualTo("new");
  }

  @Test
  void propertiesChooseTheCachesAndCopiesAreMeasured() {
    Waits.until(
        () ->
            nearHit(client, () -> cache("trusted").get(key, () -> new int[1]))
                == nearHit(client, () -> cache("trusted").get(key, () -> new int[1])));
    assertThat(
            isNearHit(
                client, () -> IntStream.range(0, 5).forEach(i -> shops.other(key, () -> "row"))))
        .isFalse();
    long hits = ((RedisCache) cache("trusted")).getStatistics().getHits();
    nearHit(client, () -> cache("trusted").get(key));
    assertThat(((RedisCache) cache("trusted")).getStatistics().getHits()).isGreaterThan(hits);

    SimpleMeterRegistry registry = new SimpleMeterRegistry();
    context.getBean("cacheasideMetrics", MeterBinder.class).bindTo(registry);
    assertThat(registry.get("cacheaside.near.hits").functionCounter().count()).isPositive();
    assertThat(registry.get("cacheaside.near.copies").gauge().value()).isPositive();
    assertThat(registry.get("cacheaside.near.bytes").gauge().value()).isPositive();
  }

  @Test
  void everyKindOfChangeOutwaitsAFrozenProcess() {
    var manager = new DataSourceTransactionManager(new DriverManagerDataSource("jdbc:h2:mem:"));
    client.observe(manager);
    Map<String, Consumer<String>> changes = new LinkedHashMap<>();
    changes.put("evict", shops::evict);
    changes.put("before", id -> shops.evictBefore(id, () -> {}));
    changes.put("put", id -> shops.put(id, () -> "new"));
    changes.put("mono", id -> later.evict(id).block());
    changes.put("monoPut", id -> later.put(id, () -> Mono.just("new")).block());
    changes.put("future", id -> later.evictFuture(id).join());
    later.evictThroughKept(key).join();
    changes.put("keptHandle", id -> later.evictThroughKept(id).join());
    changes.put("byHand", id -> cache("shops").put(id, "new"));
    changes.put("ifPresent", id -> assertThat(cache("shops").evictIfPresent(id)).isTrue());
    changes.put("clear", id -> ((RedisCache) cache("shops")).clear(id + "*"));
    changes.put(
        "commit",
        id -> new TransactionTemplate(manager).executeWithoutResult(status -> shops.evict(id)));
    changes.put(
        "absent",
        id -> {
          shared().call("DEL", "cacheaside:shops::" + id);
          assertThat(cache("shops").putIfAbsent(id, "new")).isNull();
        });
    changes.put(
        "fill",
        id -> {
          shared().call("DEL", "cacheaside:shops::" + id);
          assertThat(cache("shops").get(id)).isNull();
          cache("shops").put(id, "new");
        });
    changes.put(
        "shared",
        id -> {
          Cache handle = cache("shops");
          Stream.of("a", "b").forEach(other -> handle.retrieve(id + other).join());
          handle.put(id, "new");
        });
    Waits.join(
        changes.entrySet().stream()
            .map(
                change ->
                    Waits.spawn(
                        () -> {
                          Deadline leased =
                              freezeWatcherOf(shared(), stored + change.getKey() + "!");
                          change.getValue().accept(key + change.getKey() + "!");
                          return assertThat(leased.passed()).as(change.getKey()).isTrue();
                        }))
            .toList());
  }

  @Test
  void aFutureOrMonoWaitsForNearCachesWithoutItsCallersThread() {
    Waits.until(
        () -> {
          Deadline leased = freezeWatcherOf(shared(), stored);
          var evictions = List.of(later.evictFuture(key), later.evict(key).toFuture());
          boolean returnedEarly = !leased.passed();
          Waits.join(evictions);
          assertThat(leased.passed()).isTrue();
          return returnedEarly;
        });
  }

  @Test
  void aMonosMethodThatThrowsDoesNotKeepItsEventLoopWaiting() {
    Waits.until(
        () -> {
          Deadline leased = freezeWatcherOf(shared(), stored);
          return !Mono.defer(() -> later.evictAndThrow(key))
              .then(Mono.just(true))
              .onErrorResume(error -> Mono.just(leased.passed()))
              .subscribeOn(Schedulers.parallel())
              .block();
        });
  }

  @Test
  void aTransactionWaitsForNearCachesOnlyAfterItsCommit() {
    var manager = new DataSourceTransactionManager(new DriverManagerDataSource("jdbc:h2:mem:"));
    client.observe(manager);
    List<Runnable> changes =
        List.of(
            () -> shops.evict(key),
            () -> shops.evictBefore(key, () -> {}),
            () -> shops.put(key, () -> "new"),
            () -> client.write(stored, () -> {}),
            () -> client.hold(stored, Duration.ofMillis(1)),
            () -> {
              shared().call("DEL", stored);
              assertThat(cache("shops").putIfAbsent(key, "new")).isNull();
            });
    for (Runnable change : changes) {
      Waits.until(
          () -> {
            Deadline leased = freezeWatcherOf(shared(), stored);
            boolean waitedInside =
                new TransactionTemplate(manager)
                    .execute(
                        status -> {
                          change.run();
                          return leased.passed();
                        });
            assertThat(leased.passed()).isTrue();
            return !waitedInside;
          });
    }
  }

  @Test
  void aFutureInATransactionReplacesAValueWhoseCopyDoesNotDecode() {
    var manager = new DataSourceTransactionManager(new DriverManagerDataSource("jdbc:h2:mem:"));
    client.observe(manager);
    keep(client, stored, "no Java object");
    new TransactionTemplate(manager)
        .executeWithoutResult(status -> later.syncFuture(key, () -> completedFuture("row")).join());
    assertThat(shops.sync(key, () -> "not stored")).isEqualTo("row");
  }

  @Test
  void whatAnApplicationsSerializerDecodesForOneTenantGoesToNoOther() {
    AtomicReference<String> tenant = new AtomicReference<>();
    RedisSerializer<String> masking =
        new StringRedisSerializer() {
          @Override
          public String deserialize(byte[] bytes) {
            return super.deserialize(bytes) + tenant;
          }
        };
    Cache own =
        new CacheasideCacheManager(
                client,
                context.getBean(RedisConnectionFactory.class),
                RedisCacheConfiguration.defaultCacheConfig()
                    .serializeValuesWith(SerializationPair.fromSerializer(masking)),
                (name, region) -> region.near())
            .getCache("masked");
    Region<String> region = client.region(masking).near();
    for (Supplier<String> read :
        List.<Supplier<String>>of(
            () -> own.get(key, () -> "row:"), () -> region.get(key, () -> "row:"))) {
      for (String name : List.of("a", "b")) {
        tenant.set(name);
        assertThat(nearHit(client, read)).isEqualTo("row:" + name);
      }
    }
    Supplier<String> stock = () -> shops.sync(key, () -> "row");
    Waits.until(() -> nearHit(client, stock) == nearHit(client, stock));
  }

  @Test
  void aProbeByRetrieveLeavesItsThreadItsCopies() {
    Waits.until(
        () -> {
          nearHit(client, () -> shops.sync(key, () -> "row"));
          assertThat(cache("shops").retrieve(key + "absent").join()).isNull();
          texts(client).lookup(key + "absent").admit().run();
          return isNearHit(client, () -> shops.sync(key, Gate::never));
        });
  }

  @Test
  void theManualsAclLineAllowsAllThatAServiceSends() throws IOException {
    Server server = own(Server.standalone());
    String line =
        Files.readAllLines(Path.of("../../docs/java.md")).stream()
            .filter(one -> one.startsWith("ACL SETUSER"))
            .findFirst()
            .orElseThrow();
    server.call("ACL", line.substring("ACL ".length()).split(" "));
    var service =
        own(
            Annotated.start(
                server,
                List.of(),
                "spring.data.redis.username=app",
                "spring.data.redis.password=password",
                "cacheaside.defaults.near=true"));
    Annotated methods = service.getBean(Annotated.class);
    Cacheaside own = service.getBean(Cacheaside.class);
    own.check();
    try (var connection = service.getBean(RedisConnectionFactory.class).getConnection()) {
      assertThat(connection.serverCommands().info("server")).isNotEmpty();
    }
    nearHit(own, () -> methods.sync(key, () -> "row"));
    assertThat(server.call("CLIENT", "LIST").toString())
        .containsPattern("(?i)cmd=cacheaside.near.* user=app");
    methods.put(key, () -> null);
    methods.evict(key);
    methods.evictAll();
    Cache byHand = service.getBean(CacheManager.class).getCache("shops");
    byHand.get(key);
    byHand.put(key, "row");
    assertThat(byHand.evictIfPresent(key)).isTrue();
    own.write("app:1", () -> {});
    texts(own).getMany(List.of(1, 2), id -> "app:" + id, ids -> Map.of());
    assertThat((List<?>) server.call("ACL", "LOG")).isEmpty();
    assertThat(Command.Verb.values())
        .allMatch(verb -> (line + " ").toUpperCase(Locale.ROOT).contains("+" + verb.text + " "));
    assertThat(server.call("ACL", "DRYRUN", "app", "WAIT", "1", "1")).isEqualTo("OK");
  }

  @Test
  void aFillOrAnEvictionByHandIsSentOnce() {
    shared().call("CONFIG", "RESETSTAT");
    cache("shops").get(key);
    cache("shops").put(key, "row");
    cache("shops").evictIfPresent(key);
    assertThat(shared().call("INFO", "commandstats").toString())
        .containsIgnoringCase("cacheaside.set:calls=1,")
        .containsIgnoringCase("cacheaside.invalidate:calls=1,");
  }

  @Test
  void noAnnotatedMethodsBodyUsesACopy() {
    Supplier<String> part = () -> shops.sync(key, () -> "part");
    Supplier<Mono<String>> monoPart = () -> later.plain(key, () -> Mono.just("part"));
    Supplier<Mono<String>> delayed =
        () -> Mono.delay(Duration.ofMillis(1)).flatMap(tick -> monoPart.get());
    Supplier<CompletableFuture<String>> chained =
        () ->
            later
                .future(key, Gate::never)
                .thenCompose(first -> later.future(key, Gate::never))
                .thenApply(second -> part.get());
    List<Consumer<String>> loads =
        List.of(
            id -> shops.plain(id, part),
            id -> shops.sync(id, part),
            id -> shops.put(id, part),
            id -> shops.other(id, () -> cache("shops").get(key, String.class)),
            id -> shops.plain(id, () -> monoPart.get().block()),
            id -> cache("shops").get(id, part::get),
            id -> later.future(id, chained).join(),
            id -> later.syncFuture(id, chained).join(),
            id -> later.plain(id, delayed).block(),
            id -> later.put(id, delayed).block(),
            id -> later.sync(id, delayed).block(),
            id -> later.sync(id, monoPart).block(),
            id -> later.plain(id, () -> Mono.fromSupplier(part)).block(),
            id -> later.sync(id, () -> Mono.fromSupplier(part)).block(),
            id -> later.put(id, () -> Mono.fromSupplier(part)).block(),
            id -> {
              cache("shops").get(id);
              cache("shops").put(id, part.get());
            });
    for (int i = 0; i < loads.size(); i++) {
      Consumer<String> load = loads.get(i);
      nearHit(client, part);
      assertThat(isNearHit(client, () -> load.accept("whole:" + UUID.randomUUID())))
          .as("load " + i)
          .isFalse();
    }
    assertThat(nearHit(client, part)).isEqualTo("part");
  }

  @Test
  void aMissByHandWhosePutNeverComesEndsWithItsRequest() {
    nearHit(client, () -> shops.sync(key, () -> "row"));
    RequestContextHolder.setRequestAttributes(
        (RequestAttributes)
            java.lang.reflect.Proxy.newProxyInstance(
                getClass().getClassLoader(),
                new Class<?>[] {RequestAttributes.class},
                (proxy, method, args) -> null));
    try {
      cache("shops").get(key + "absent");
      assertThat(isNearHit(client, () -> shops.sync(key, Gate::never))).isFalse();
    } finally {
      RequestContextHolder.resetRequestAttributes();
    }
    assertThat(nearHit(client, () -> shops.sync(key, Gate::never))).isEqualTo("row");
  }
}
