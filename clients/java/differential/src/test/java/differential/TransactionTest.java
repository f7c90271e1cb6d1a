package differential;

import static differential.Threads.elsewhere;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import org.springframework.transaction.support.TransactionTemplate;
import service.Point;
import service.Product;
import service.ProductEvents;
import service.ProductMapper;
import service.ProductRepository;

/** Reads and evictions inside one transaction. */
class TransactionTest {
  @OnBoth
  void twentyTransactionsThatReadOneKeyAndEvictAnotherLoadOnce(App app, boolean sync) {
    long id = Database.newRow("tea");
    long other = Database.newRow("other");
    for (int i = 0; i < 20; i++) {
      String name = "other " + i;
      app.transaction()
          .executeWithoutResult(
              status -> {
                assertThat(app.read(id, sync)).isEqualTo("tea");
                app.products.rename(other, name);
              });
    }
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void twentyTransactionsThatEvictAnotherKeyBeforeTheyReadLoadOnce(App app, boolean sync) {
    long id = Database.newRow("tea");
    long other = Database.newRow("other");
    for (int i = 0; i < 20; i++) {
      String name = "other " + i;
      app.transaction()
          .executeWithoutResult(
              status -> {
                app.products.rename(other, name);
                assertThat(app.read(id, sync)).isEqualTo("tea");
              });
    }
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aHundredReadsInOneTransactionLoadOnce(App app, boolean sync) {
    for (TransactionTemplate transaction : List.of(app.transaction(), app.readOnlyTransaction())) {
      long id = Database.newRow("tea");
      transaction.executeWithoutResult(
          status -> {
            for (int i = 0; i < 100; i++) {
              assertThat(app.read(id, sync)).isEqualTo("tea");
            }
          });
      assertThat(app.read(id, sync)).isEqualTo("tea");
      assertThat(app.loads(id)).isEqualTo(1);
    }
  }

  @OnBoth
  void aSnapshotFromBeforeAnEvictionIsNotCached(App app, boolean sync) {
    for (TransactionTemplate transaction : List.of(app.transaction(), app.readOnlyTransaction())) {
      long id = Database.newRow("old");
      long other = Database.newRow("other");
      transaction.executeWithoutResult(
          status -> {
            app.bean(ProductMapper.class).name(other);
            elsewhere(() -> app.products.rename(id, "new"));
            assertThat(app.read(id, sync)).isEqualTo("old");
          });
      app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
    }
  }

  @OnBoth
  void anEvictionBetweenALoadAndItsCommitWins(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              assertThat(app.read(id, sync)).isEqualTo("old");
              elsewhere(() -> app.products.rename(id, "new"));
            });
    assertThat(app.read(id, sync)).isEqualTo("new");
  }

  @OnBoth
  void aReadBetweenAnEvictionAndItsCommitLeavesNothingOld(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.rename(id, "new");
              elsewhere(() -> assertThat(app.read(id, sync)).isEqualTo("old"));
            });
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void aReadBetweenAClearAndItsCommitLeavesNothingOld(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.renameEvictingAll(id, "new");
              elsewhere(() -> assertThat(app.read(id, sync)).isEqualTo("old"));
            });
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void aTransactionReadsItsOwnWrites(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              assertThat(app.read(id, sync)).isEqualTo("old");
              app.products.rename(id, "newer");
              assertThat(app.read(id, sync)).isEqualTo("newer");
              app.products.renameEvictingAll(id, "newest");
              assertThat(app.read(id, sync)).isEqualTo("newest");
            });
    assertThat(app.read(id, sync)).isEqualTo("newest");
  }

  @OnBoth
  void aWriteThatIsReadAndRolledBackIsNeverSeenByOthers(App app, boolean sync) {
    long id = Database.newRow("saved");
    app.read(id, sync);
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.rename(id, "draft");
              assertThat(app.read(id, sync)).isEqualTo("draft");
              elsewhere(() -> app.assertOnlyStockIsStale(app.read(id, sync), "draft", "saved"));
              status.setRollbackOnly();
            });
    app.assertOnlyStockIsStale(app.read(id, sync), "draft", "saved");
  }

  @OnBoth
  void anInsertThatIsReadAndRolledBackIsNotCached(App app, boolean sync) {
    long id = Database.newId();
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.bean(ProductRepository.class).saveAndFlush(new Product(id, "draft"));
              assertThat(app.readName(id, sync)).isEqualTo("draft");
              status.setRollbackOnly();
            });
    app.assertOnlyStockIsStale(app.readName(id, sync), "draft", null);
  }

  @OnBoth
  void aChangeThatAReadOnlyTransactionNeverFlushesIsNotCached(App app, boolean sync) {
    long id = Database.newRow("saved");
    app.readOnlyTransaction()
        .executeWithoutResult(
            status -> {
              app.bean(ProductRepository.class).findById(id).orElseThrow().setName("draft");
              assertThat(app.read(id, sync)).isEqualTo("draft");
            });
    assertThat(Database.name(id)).isEqualTo("saved");
    app.assertOnlyStockIsStale(app.read(id, sync), "draft", "saved");
  }

  @OnBoth
  void aChangeThatIsUndoneBeforeTheCommitIsNotCached(App app, boolean sync) {
    long id = Database.newRow("saved");
    app.transaction()
        .executeWithoutResult(
            status -> {
              Product product = app.bean(ProductRepository.class).findById(id).orElseThrow();
              product.setName("draft");
              assertThat(app.read(id, sync)).isEqualTo("draft");
              product.setName("saved");
            });
    app.assertOnlyStockIsStale(app.read(id, sync), "draft", "saved");
  }

  @OnBoth
  void aKeyIsCachedAgainAfterItsEvictionIsRolledBack(App app, boolean sync) {
    long id = Database.newRow("saved");
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.rename(id, "draft");
              status.setRollbackOnly();
            });
    assertThat(app.read(id, sync)).isEqualTo("saved");
    assertThat(app.read(id, sync)).isEqualTo("saved");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aTransactionDoesNotWaitForAnothersLoad(App app) {
    long id = Database.newRow("tea");
    app.meanwhile(
        Point.LOADING,
        id,
        () ->
            app.transaction()
                .executeWithoutResult(status -> assertThat(app.read(id)).isEqualTo("tea")));
    assertThat(app.read(id)).isEqualTo("tea");
  }

  @OnBoth
  void anEvictionByAListenerAfterTheCommitTakesEffect(App app) {
    long id = Database.newRow("old");
    app.read(id);
    app.bean(ProductEvents.class).renameAndEvictLater(id, "new");
    assertThat(app.read(id)).isEqualTo("new");
    assertThat(app.read(id)).isEqualTo("new");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  @OnBoth
  void aListenerAfterTheCommitReadsTheNewValue(App app) {
    long id = Database.newRow("old");
    app.read(id);
    List<String> announced = new ArrayList<>();
    app.bean(ProductEvents.class).renameAndAnnounce(id, "new", announced::add);
    assertThat(announced).containsExactly("new");
    assertThat(app.read(id)).isEqualTo("new");
  }
}
