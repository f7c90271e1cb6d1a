package differential;

import static differential.Threads.elsewhere;
import static org.assertj.core.api.Assertions.assertThat;

/** With {@code transactionAware()}, stock too leaves its puts and evictions for the commit. */
class TransactionAwareTest {
  @OnBoth(Setup.TRANSACTION_AWARE)
  void aReadBetweenAnEvictionAndItsCommitLeavesNothingOld(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.rename(id, "new");
              elsewhere(() -> assertThat(app.read(id, sync)).isEqualTo("old"));
            });
    assertThat(app.read(id, sync)).isEqualTo("new");
  }

  @OnBoth(Setup.TRANSACTION_AWARE)
  void aPutIsStoredByACommitAndNotByARollback(App app) {
    long id = Database.newRow("old");
    app.transaction().execute(status -> app.products.save(id, "saved"));
    assertThat(app.read(id)).isEqualTo("saved");
    assertThat(app.loads(id)).isZero();
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.save(id, "draft");
              status.setRollbackOnly();
            });
    assertThat(app.read(id)).isEqualTo("saved");
  }

  @OnBoth(Setup.TRANSACTION_AWARE)
  void aLoadInATransactionIsCachedAtItsFirstMiss(App app, boolean sync) {
    long id = Database.newRow("tea");
    app.transaction().execute(status -> app.read(id, sync));
    assertThat(app.read(id, sync)).isEqualTo("tea");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth(Setup.TRANSACTION_AWARE)
  void aTransactionReadsItsOwnWrite(App app, boolean sync) {
    long id = Database.newRow("old");
    app.read(id, sync);
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.rename(id, "new");
              app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
            });
  }

  @OnBoth(Setup.TRANSACTION_AWARE)
  void anEvictionBetweenALoadAndItsCommitWins(App app) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.find(id);
              elsewhere(() -> app.products.rename(id, "new"));
            });
    app.assertOnlyStockIsStale(app.read(id), "old", "new");
  }
}
