package differential;

import static differential.Threads.finish;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import service.Bodies;
import service.FutureNames;
import service.NotFoundException;
import service.Point;

/** Methods that return a {@code CompletableFuture}. */
class FutureTest {
  @OnBoth
  void aFutureIsCachedUntilItIsEvicted(App app, boolean sync) {
    long id = Database.newRow("old");
    assertThat(read(app, id, sync)).isEqualTo("old");
    assertThat(read(app, id, sync)).isEqualTo("old");
    finish(app.bean(FutureNames.class).rename(id, "new"));
    assertThat(read(app, id, sync)).isEqualTo("new");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  @OnBoth
  void aFuturesPutIsStored(App app) {
    long id = Database.newRow("old");
    finish(app.bean(FutureNames.class).save(id, "new"));
    assertThat(read(app, id, true)).isEqualTo("new");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aFailedFutureFailsOnlyItsOwnCaller(App app, boolean sync) {
    long id = Database.newId();
    for (int i = 0; i < 3; i++) {
      assertThatThrownBy(() -> read(app, id, sync)).isInstanceOf(NotFoundException.class);
    }
    Database.insert(id, "made");
    assertThat(read(app, id, sync)).isEqualTo("made");
  }

  @OnBoth
  void aLoadThatAnEvictionOvertakesIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.LOADED, id, () -> app.names.rename(id, "new"));
    assertThat(read(app, id, sync)).isEqualTo("old");
    app.assertOnlyStockIsStale(read(app, id, sync), "old", "new");
  }

  @OnBoth
  void aReadBeforeTheFuturesWriteLeavesNothingOld(App app) {
    long id = Database.newRow("old");
    readBeforeWrite(app, id, () -> app.bean(FutureNames.class).rename(id, "new"));
    assertThat(read(app, id, true)).isEqualTo("new");
  }

  @OnBoth
  void aReadBetweenAnEarlyEvictionAndTheFuturesWriteLeavesNothingOld(App app) {
    long id = Database.newRow("old");
    readBeforeWrite(app, id, () -> app.bean(FutureNames.class).renameEvictingFirst(id, "new"));
    app.assertOnlyStockIsStale(read(app, id, true), "old", "new");
  }

  @OnBoth
  void aPutThatIsOvertakenByAnotherDoesNotLeaveTheOlderValue(App app) {
    FutureNames names = app.bean(FutureNames.class);
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITTEN, id, () -> finish(names.save(id, "second")));
    finish(names.save(id, "first"));
    app.assertOnlyStockIsStale(read(app, id, true), "first", "second");
  }

  /** The read comes after the method has returned its future. */
  private static void readBeforeWrite(App app, long id, Supplier<CompletableFuture<String>> write) {
    CompletableFuture<String> written;
    try (Gate gate = app.stopAt(Point.WRITING, id)) {
      written = write.get();
      gate.awaitThread();
      assertThat(read(app, id, true)).isEqualTo("old");
    }
    finish(written);
  }

  private static String read(App app, long id, boolean sync) {
    FutureNames names = app.bean(FutureNames.class);
    return finish(sync ? names.findSync(id) : names.find(id));
  }

  @OnBoth
  void aPutThatOutlastsItsTransactionsRollbackIsNotStored(App app) {
    long id = Database.newRow("old");
    CompletableFuture<String> answer = new CompletableFuture<>();
    var saved =
        app.transaction()
            .execute(
                status -> {
                  status.setRollbackOnly();
                  return app.bean(Bodies.class).puttingFuture(id, () -> answer);
                });
    answer.complete("uncommitted");
    finish(saved);
    app.assertOnlyStockIsStale(app.names.find(id), "uncommitted", "old");
  }

  @OnBoth
  void aLoadThatHangsDelaysNobodyOnceItsCallerHasTimedOut(App app) {
    long id = Database.newId();
    Bodies bodies = app.bean(Bodies.class);
    finish(
        bodies
            .syncFuture(id, CompletableFuture::new)
            .completeOnTimeout("", 300, TimeUnit.MILLISECONDS));
    assertThat(finish(bodies.syncFuture(id, () -> CompletableFuture.completedFuture("tea"))))
        .isEqualTo("tea");
  }
}
