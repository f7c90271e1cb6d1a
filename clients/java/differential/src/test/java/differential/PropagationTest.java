package differential;

import static differential.Threads.elsewhere;
import static org.assertj.core.api.Assertions.assertThat;

import org.springframework.transaction.annotation.Propagation;
import service.Point;
import service.ProductMapper;
import service.ProductRepository;

/** Transactions inside transactions, and scopes that have a MyBatis session but no transaction. */
class PropagationTest {
  @OnBoth
  void aRowThatMyBatisReadUnderSupportsBeforeAnEvictionIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction(Propagation.SUPPORTS)
        .executeWithoutResult(
            status -> {
              app.bean(ProductMapper.class).name(id);
              elsewhere(() -> app.names.rename(id, "new"));
              assertThat(app.readName(id, sync)).isEqualTo("old");
            });
    app.assertOnlyStockIsStale(app.readName(id, sync), "old", "new");
  }

  @OnBoth
  void aLoadUnderSupportsIsCachedAtItsFirstMiss(App app, boolean sync) {
    long id = Database.newRow("tea");
    long other = Database.newRow("other");
    for (int i = 0; i < 5; i++) {
      app.transaction(Propagation.SUPPORTS)
          .executeWithoutResult(
              status -> {
                app.bean(ProductMapper.class).name(other);
                assertThat(app.readName(id, sync)).isEqualTo("tea");
              });
    }
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void anEvictionUnderSupportsTakesEffectAtOnce(App app, boolean sync) {
    long id = Database.newRow("old");
    app.readName(id, sync);
    app.transaction(Propagation.SUPPORTS)
        .executeWithoutResult(
            status -> {
              app.names.rename(id, "new");
              elsewhere(() -> assertThat(app.readName(id, sync)).isEqualTo("new"));
              status.setRollbackOnly();
            });
    assertThat(app.readName(id, sync)).isEqualTo("new");
  }

  @OnBoth
  void aScopeThatHoldsAConnectionDoesNotWaitForAnothersLoad(App app) {
    long id = Database.newRow("tea");
    long other = Database.newRow("other");
    app.meanwhile(
        Point.LOADING,
        id,
        () ->
            app.transaction(Propagation.SUPPORTS)
                .executeWithoutResult(
                    status -> {
                      app.bean(ProductMapper.class).name(other);
                      assertThat(app.names.findSync(id)).isEqualTo("tea");
                    }));
    assertThat(app.names.findSync(id)).isEqualTo("tea");
  }

  @OnBoth
  void aSuspendedTransactionDoesNotWaitForAnothersLoad(App app) {
    long id = Database.newRow("tea");
    app.meanwhile(
        Point.LOADING,
        id,
        () ->
            app.transaction()
                .executeWithoutResult(
                    outer ->
                        app.transaction(Propagation.NOT_SUPPORTED)
                            .executeWithoutResult(
                                inner -> assertThat(app.read(id)).isEqualTo("tea"))));
    assertThat(app.read(id)).isEqualTo("tea");
  }

  @OnBoth
  void anInnerCommitEvictsAtOnceThoughTheOuterRollsBack(App app, boolean sync) {
    long id = Database.newRow("old");
    app.read(id, sync);
    app.transaction()
        .executeWithoutResult(
            outer -> {
              app.transaction(Propagation.REQUIRES_NEW)
                  .executeWithoutResult(inner -> app.products.rename(id, "new"));
              elsewhere(() -> assertThat(app.read(id, sync)).isEqualTo("new"));
              outer.setRollbackOnly();
            });
    assertThat(app.read(id, sync)).isEqualTo("new");
  }

  @OnBoth
  void anOuterSnapshotFromBeforeAnInnerCommitIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            outer -> {
              app.bean(ProductRepository.class).findById(id);
              app.transaction(Propagation.REQUIRES_NEW)
                  .executeWithoutResult(inner -> app.products.rename(id, "new"));
              assertThat(app.read(id, sync)).isEqualTo("old");
            });
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void anInnerReadOfARowThatTheOuterHasChangedLeavesNothingOld(App app, boolean sync) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            outer -> {
              app.products.rename(id, "new");
              app.transaction(Propagation.REQUIRES_NEW)
                  .executeWithoutResult(inner -> assertThat(app.read(id, sync)).isEqualTo("old"));
            });
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void anInnerLoadIsCachedThoughTheOuterRollsBack(App app, boolean sync) {
    long id = Database.newRow("tea");
    app.transaction()
        .executeWithoutResult(
            outer -> {
              app.transaction(Propagation.REQUIRES_NEW).execute(inner -> app.read(id, sync));
              outer.setRollbackOnly();
            });
    assertThat(app.read(id, sync)).isEqualTo("tea");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aWriteThatIsReadAndRolledBackToASavepointIsNotCached(App app, boolean sync) {
    long id = Database.newRow("saved");
    app.jdbcTransaction(Propagation.REQUIRED)
        .executeWithoutResult(
            outer ->
                app.jdbcTransaction(Propagation.NESTED)
                    .executeWithoutResult(
                        nested -> {
                          // With no eviction, only the savepoint tells that the load is worthless.
                          app.bean(ProductMapper.class).rename(id, "draft");
                          assertThat(app.readName(id, sync)).isEqualTo("draft");
                          nested.setRollbackOnly();
                        }));
    assertThat(Database.name(id)).isEqualTo("saved");
    app.assertOnlyStockIsStale(app.readName(id, sync), "draft", "saved");
  }

  @OnBoth
  void aPutThatIsRolledBackToASavepointIsNotStored(App app) {
    long id = Database.newRow("saved");
    app.jdbcTransaction(Propagation.REQUIRED)
        .executeWithoutResult(
            outer ->
                app.jdbcTransaction(Propagation.NESTED)
                    .executeWithoutResult(
                        nested -> {
                          app.bean(ProductMapper.class).rename(id, "draft");
                          app.cache("names").put(id, "draft");
                          nested.setRollbackOnly();
                        }));
    app.assertOnlyStockIsStale(app.names.find(id), "draft", "saved");
  }

  @OnBoth
  void anEvictionFromBeforeARolledBackSavepointStillCounts(App app, boolean sync) {
    long id = Database.newRow("old");
    app.readName(id, sync);
    app.jdbcTransaction(Propagation.REQUIRED)
        .executeWithoutResult(
            outer -> {
              app.names.rename(id, "new");
              app.jdbcTransaction(Propagation.NESTED)
                  .executeWithoutResult(
                      nested -> {
                        app.names.rename(id, "draft");
                        nested.setRollbackOnly();
                      });
            });
    assertThat(app.readName(id, sync)).isEqualTo("new");
  }
}
