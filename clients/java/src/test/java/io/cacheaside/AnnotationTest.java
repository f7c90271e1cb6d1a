package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.spring.CacheasideCacheManager;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.support.TransactionTemplate;

/** Spring's own interceptor, on the auto-configured CacheManager. */
class AnnotationTest extends ClientTest {
  private static ConfigurableApplicationContext context;
  private final Annotated shops = context.getBean(Annotated.class);
  private final TransactionTemplate transaction = context.getBean(TransactionTemplate.class);
  private final JdbcTemplate jdbc = context.getBean(JdbcTemplate.class);
  private final String id = key;
  private final String stored = "cacheaside:shops::" + id;

  @BeforeAll
  static void start() {
    context =
        Annotated.start(
            Setup.LETTUCE.nodes().get(0),
            List.of(),
            "spring.datasource.hikari.transaction-isolation=TRANSACTION_REPEATABLE_READ",
            "cacheaside.defaults.lease=1h",
            "cacheaside.defaults.backoff=1h",
            "cacheaside.hold=1h");
    context
        .getBean(JdbcTemplate.class)
        .execute("create table shop (name varchar); insert into shop values ('')");
  }

  @AfterAll
  static void stop() {
    context.close();
  }

  @BeforeEach
  void resetRow() {
    setup = Setup.LETTUCE;
    update("old");
  }

  private void update(String name) {
    jdbc.update("update shop set name = ?", name);
  }

  private String read(boolean sync) {
    return read(sync, () -> jdbc.queryForObject("select name from shop", String.class));
  }

  private String read(boolean sync, Supplier<String> body) {
    return sync ? shops.sync(id, body) : shops.plain(id, body);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void valuesAndNullsAreCachedUntilEvicted(boolean sync) {
    read(sync, () -> "old");
    assertThat(read(sync, Gate::never)).isEqualTo("old");
    shops.evict(id);
    read(sync, () -> null);
    assertThat(read(sync, Gate::never)).isNull();
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aLoadThatAnEvictionOvertookIsNotCached(boolean sync) {
    read(
        sync,
        () -> {
          Waits.spawn(() -> shops.put(id, () -> "new")).join();
          return "old";
        });
    assertThat(read(sync, () -> "new")).isEqualTo("new");
  }

  @Test
  void syncLoadsOnceForManyCallers() {
    Gate load = new Gate();
    var callers = Waits.spawn(50, i -> shops.sync(id, load));
    awaitBlocked(1);
    load.open("row");
    assertThat(Waits.join(callers)).containsOnly("row");
    assertThat(load.calls).hasValue(1);
  }

  @Test
  void aPutSkippedOnAnExceptionOnUnlessOrOnRollbackLeaksNoLease() {
    assertThatThrownBy(() -> shops.plain(id, ClientTest::broken)).hasMessage("the source is down");
    assertThat(probe(stored)).isEqualTo("miss");
    shops.plain(id, () -> "skip");
    assertThat(probe(stored)).isEqualTo("miss");
    transaction.executeWithoutResult(
        status -> {
          read(false);
          status.setRollbackOnly();
        });
    assertThat(probe(stored)).isEqualTo("miss");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void dataFromATransactionThatNeverCommitsIsNotCached(boolean sync) {
    for (int round = 0; round < 3; round++) {
      transaction.executeWithoutResult(
          status -> {
            update("uncommitted");
            assertThat(read(sync)).isEqualTo("uncommitted");
            status.setRollbackOnly();
          });
    }
    assertThat(read(sync)).isEqualTo("old");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aMethodWhoseOwnTransactionRollsBackQuietlyIsNotCached(boolean sync) {
    read(
        sync,
        () ->
            transaction.execute(
                status -> {
                  status.setRollbackOnly();
                  return "uncommitted";
                }));
    assertThat(read(sync)).isEqualTo("old");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aRepeatableReadSnapshotOlderThanTheTokenIsNotCached(boolean sync) {
    transaction.executeWithoutResult(
        status -> {
          jdbc.queryForList("select * from shop");
          CompletableFuture.runAsync(() -> shops.evictBefore(id, () -> update("new"))).join();
          assertThat(read(sync)).isEqualTo("old");
        });
    assertThat(read(sync)).isEqualTo("new");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void methodsThatAreOnlyCalledInTransactionsAreStillCached(boolean sync) {
    transaction.execute(status -> read(sync));
    assertThat(transaction.<String>execute(status -> read(sync, Gate::never))).isEqualTo("old");
  }

  @Test
  void anEvictionInATransactionHoldsTheKeyUntilTheCommit() {
    read(true);
    transaction.executeWithoutResult(
        status -> {
          update("new");
          shops.evict(id);
          assertThat(Waits.spawn(() -> read(true)).join()).isEqualTo("old");
        });
    assertThat(read(true)).isEqualTo("new");
    assertThat(probe(stored)).isEqualTo("hit");
  }

  @Test
  void cachePutIsNotForceSoTheSlowerOfTwoWritersCannotWin() {
    shops.put(
        id,
        () -> {
          update("first");
          Waits.spawn(
                  () ->
                      shops.put(
                          id,
                          () -> {
                            update("second");
                            return "second";
                          }))
              .join();
          return "first";
        });
    assertThat(read(false)).isEqualTo("second");
  }

  @Test
  void cachePutInvalidatesEvenAfterItsThreadMissedWithoutAPut() {
    shops.plain(id, () -> "skip");
    Waits.spawn(() -> read(false)).join();
    update("new");
    shops.put(id, () -> "new");
    assertThat(read(false)).isEqualTo("new");
  }

  @Test
  void threadsThatShareAHandleDoNotUseEachOthersTokens() {
    Cache handle = context.getBean(CacheManager.class).getCache("shops");
    assertThat(handle.get(id)).isNull();
    CompletableFuture.runAsync(
            () -> {
              handle.evict(id);
              handle.get(id);
            })
        .join();
    handle.put(id, "old");
    assertThat(handle.get(id, String.class)).isNull();
    handle.put(id, "new");
    assertThat(handle.get(id, String.class)).isEqualTo("new");
    assertThat(handle.putIfAbsent(id, "any").get()).isEqualTo("new");
  }

  @Test
  void evictingBeforeTheMethodAlsoDropsWhatWasCachedWhileItRan() {
    shops.evictBefore(
        id,
        () -> {
          Waits.spawn(() -> read(true)).join();
          update("new");
        });
    assertThat(read(true)).isEqualTo("new");
  }

  @Test
  void allEntriesPurgesOneCacheAndFencesItsRunningLoads() {
    shops.other(id, () -> "kept");
    shops.sync(id + 2, () -> "old");
    shops.sync(
        id,
        () -> {
          shops.evictAll();
          return "old";
        });
    assertThat(List.of(shops.sync(id, () -> "new"), shops.sync(id + 2, () -> "new")))
        .containsOnly("new");
    assertThat(shops.other(id, Gate::never)).contains("kept");
  }

  @Test
  void aMethodsExceptionPassesUnchangedAndThenTheKeyIsUnavailable() {
    assertThatThrownBy(() -> shops.sync(id, ClientTest::broken))
        .isExactlyInstanceOf(IllegalStateException.class);
    assertThatThrownBy(() -> shops.sync(id, Gate::never)).isInstanceOf(UnavailableException.class);
    assertThatThrownBy(() -> shops.plain(id, Gate::never)).isInstanceOf(UnavailableException.class);
  }

  @Test
  void staleValuesAreNotServedUnlessAskedFor() {
    read(true);
    context.getBean(Cacheaside.class).softInvalidate(stored);
    setup.nodeOf(stored).call("CACHEASIDE.GET", stored);
    assertThat(shops.plain(id, () -> "new")).isEqualTo("new");
  }

  @Test
  void aKeyPrefixMayChangeFromCallToCallAndAKeyMayBeLong() {
    AtomicReference<String> tenant = new AtomicReference<>("a");
    Cache perTenant =
        new CacheasideCacheManager(
                context.getBean(Cacheaside.class),
                setup.factory(),
                RedisCacheConfiguration.defaultCacheConfig()
                    .computePrefixWith(name -> prefix + tenant.get() + ":" + name),
                (name, region) -> region)
            .getCache("shops");
    String longId = "店".repeat(2000);
    perTenant.put(longId, "a's");
    assertThat(perTenant.get(longId + 2)).isNull();
    tenant.set("b");
    assertThat(perTenant.get(longId)).isNull();
    perTenant.clear();
    tenant.set("a");
    assertThat(perTenant.get(longId, String.class)).isEqualTo("a's");
  }

  @Test
  void futuresAreCached() {
    assertThat(shops.future(id, () -> "row").join()).isEqualTo("row");
    Waits.until(() -> peek(stored).startsWith("hit"));
    assertThat(shops.future(id, Gate::never).join()).isEqualTo("row");
    shops.evict(id);
    shops.syncFuture(id, () -> "new").join();
    assertThat(shops.syncFuture(id, Gate::never).join()).isEqualTo("new");
  }
}
