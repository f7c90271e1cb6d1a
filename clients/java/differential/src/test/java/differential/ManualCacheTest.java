package differential;

import static differential.Threads.elsewhere;
import static differential.Threads.finish;
import static differential.Threads.start;
import static differential.Threads.together;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.springframework.cache.Cache;
import org.springframework.mock.web.MockHttpServletRequest;
import org.springframework.web.context.request.RequestContextHolder;
import org.springframework.web.context.request.ServletRequestAttributes;
import service.Codes;
import service.Point;
import service.ProductMapper;

/** Spring's {@code Cache}, used by hand. */
class ManualCacheTest {
  @OnBoth
  void aWarmUpPutIsAHit(App app) {
    long id = Database.newRow("tea");
    app.cache("names").put(id, "tea");
    assertThat(app.names.findSync(id)).isEqualTo("tea");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aPutReplacesAValueOrANull(App app) {
    Cache cache = app.cache("manual");
    long id = Database.newId();
    for (String value : new String[] {"first", "second", null, "third"}) {
      cache.put(id, value);
      assertThat(cache.get(id)).isNotNull().extracting(Cache.ValueWrapper::get).isEqualTo(value);
    }
  }

  @OnBoth
  void aPutAfterAMissIsStored(App app) {
    Cache cache = app.cache("manual");
    long id = Database.newId();
    assertThat(cache.get(id)).isNull();
    cache.put(id, "tea");
    assertThat(cache.get(id, String.class)).isEqualTo("tea");
  }

  @OnBoth
  void aPutAfterAMissThatAnEvictionOvertookIsNotStored(App app) {
    long id = Database.newRow("old");
    assertThat(app.cache("names").get(id)).isNull();
    String loaded = Database.name(id);
    elsewhere(() -> app.names.rename(id, "new"));
    app.cache("names").put(id, loaded);
    app.assertOnlyStockIsStale(app.names.find(id), "old", "new");
  }

  @OnBoth
  void aPutAfterAMissAndTheThreadsOwnEvictionIsStored(App app) {
    Cache cache = app.cache("manual");
    long id = Database.newId();
    assertThat(cache.get(id)).isNull();
    cache.evict(id);
    cache.put(id, "tea");
    assertThat(cache.get(id, String.class)).isEqualTo("tea");
  }

  @OnBoth
  void aPutLongAfterAMissNeverLeavesTheOldValue(App app) {
    long id = Database.newRow("old");
    Cache names = app.cache("names");
    assertThat(names.get(id)).isNull();
    elsewhere(() -> app.names.find(id));
    names.put(id, "new");
    assertThat(app.cache("names").get(id, String.class)).isNotEqualTo("old");
  }

  @OnBoth
  void aMissThatIsNeverFollowedByAPutDelaysNobody(App app) {
    long id = Database.newRow("tea");
    assertThat(app.cache("names").get(id)).isNull();
    assertThat(finish(start(() -> app.names.findSync(id)))).isEqualTo("tea");
  }

  @OnBoth
  void putIfAbsentKeepsWhatIsThere(App app) {
    Cache cache = app.cache("manual");
    long id = Database.newId();
    assertThat(cache.putIfAbsent(id, "first")).isNull();
    assertThat(cache.putIfAbsent(id, "second").get()).isEqualTo("first");
    cache.evict(id);
    assertThat(cache.putIfAbsent(id, "third")).isNull();
    assertThat(cache.get(id, String.class)).isEqualTo("third");
  }

  @OnBoth
  void putIfAbsentByManyThreadsHasOneWinnerWhomAllTheOthersSee(App app) {
    Cache cache = app.cache("manual");
    for (int round = 0; round < 10; round++) {
      long id = Database.newId();
      List<Cache.ValueWrapper> answers = together(20, thread -> cache.putIfAbsent(id, thread));
      assertThat(answers).containsOnlyOnce((Cache.ValueWrapper) null);
      int winner = answers.indexOf(null);
      assertThat(answers.stream().filter(Objects::nonNull).map(Cache.ValueWrapper::get))
          .containsOnly(winner);
      assertThat(cache.get(id, Integer.class)).isEqualTo(winner);
    }
  }

  @OnBoth
  void aLoadersExceptionIsWrappedAsSpringSpecifies(App app) {
    IOException error = new IOException();
    assertThatThrownBy(
            () ->
                app.cache("manual")
                    .get(
                        Database.newId(),
                        () -> {
                          throw error;
                        }))
        .isInstanceOf(Cache.ValueRetrievalException.class)
        .hasCauseReference(error);
  }

  @OnBoth
  void evictIfPresentAndInvalidateTakeEffectAtOnceEvenInATransaction(App app) {
    Cache cache = app.cache("manual");
    long id = Database.newId();
    for (Runnable removal : List.<Runnable>of(() -> cache.evictIfPresent(id), cache::invalidate)) {
      cache.get(id, () -> "tea");
      app.transaction()
          .executeWithoutResult(
              status -> {
                removal.run();
                elsewhere(() -> assertThat(cache.get(id)).isNull());
              });
    }
  }

  @OnBoth
  void aPutAfterAMissInAWritingTransactionReplacesWhatOthersCachedMeanwhile(App app) {
    long id = Database.newRow("old");
    Cache names = app.cache("names");
    app.transaction()
        .executeWithoutResult(
            status -> {
              names.get(id);
              app.bean(ProductMapper.class).rename(id, "new");
              elsewhere(() -> app.names.find(id));
              names.put(id, "new");
            });
    assertThat(app.names.find(id)).isEqualTo("new");
  }

  @OnBoth
  void aPutAfterAnEarlierMissIsRolledBackWithItsTransaction(App app) {
    long id = Database.newRow("old");
    Cache names = app.cache("names");
    names.get(id);
    app.transaction()
        .executeWithoutResult(
            status -> {
              names.put(id, "uncommitted");
              status.setRollbackOnly();
            });
    app.assertOnlyStockIsStale(app.names.find(id), "uncommitted", "old");
  }

  @OnBoth
  void aPutAfterAMissAndTheThreadsOwnAnnotatedEvictionIsStored(App app) {
    long id = Database.newId();
    Cache codes = app.cache("codes");
    codes.get(id);
    app.bean(Codes.class).revoke(id);
    codes.put(id, "4711");
    assertThat(codes.get(id, String.class)).isEqualTo("4711");
  }

  @OnBoth
  void putIfAbsentHasOneWinnerWhileATransactionHasEvictedTheKey(App app) {
    long id = Database.newId();
    var claims =
        app.transaction()
            .execute(
                status -> {
                  app.cache("codes").evict(id);
                  CountDownLatch asking = new CountDownLatch(3);
                  var started =
                      start(
                          3,
                          i -> {
                            asking.countDown();
                            return app.cache("codes").putIfAbsent(id, i) == null;
                          });
                  Threads.until(() -> asking.getCount() == 0);
                  return started;
                });
    assertThat(finish(claims)).containsOnlyOnce(true);
  }

  @OnBoth
  void aPutAfterAMissFencesASlowerLoad(App app) {
    long id = Database.newRow("old");
    app.cache("names").get(id);
    Gate slow = app.stopAt(Point.LOADED, id);
    var reader = start(() -> app.names.find(id));
    slow.awaitThread();
    app.bean(ProductMapper.class).rename(id, "new");
    app.cache("names").put(id, "new");
    slow.close();
    finish(reader);
    app.assertOnlyStockIsStale(app.names.find(id), "old", "new");
  }

  @OnBoth
  void aMissInAnEarlierRequestOnThisThreadCostsNoPut(App app) {
    long id = Database.newId();
    Cache codes = app.cache("codes");
    elsewhere(
        () -> {
          RequestContextHolder.setRequestAttributes(
              new ServletRequestAttributes(new MockHttpServletRequest()));
          codes.get(id);
          elsewhere(() -> codes.put(id, "first"));
          RequestContextHolder.setRequestAttributes(
              new ServletRequestAttributes(new MockHttpServletRequest()));
          codes.put(id, "second");
        });
    assertThat(codes.get(id, String.class)).isEqualTo("second");
  }

  @OnBoth
  void evictIfPresentFindsAValueOnce(App app) {
    assumeTrue(app.side == Side.OURS, "Stock answers false before Boot 4");
    long id = Database.newId();
    Cache codes = app.cache("codes");
    codes.put(id, "4711");
    assertThat(together(10, i -> codes.get(id) != null & codes.evictIfPresent(id)))
        .containsOnlyOnce(true);
  }

  @OnBoth
  void putIfAbsentLosesToATransactionsPut(App app) {
    long id = Database.newId();
    var claim =
        app.transaction()
            .execute(
                status -> {
                  app.cache("codes").put(id, "mine");
                  var started = start(() -> app.cache("codes").putIfAbsent(id, "theirs"));
                  started.copy().completeOnTimeout(null, 200, TimeUnit.MILLISECONDS).join();
                  return started;
                });
    assertThat(finish(claim).get()).isEqualTo("mine");
  }
}
