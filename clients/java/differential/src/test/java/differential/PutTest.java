package differential;

import static differential.Threads.elsewhere;
import static differential.Threads.together;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.stream.Stream;
import service.Codes;
import service.Point;
import service.Product;
import service.ProductRepository;
import service.Storefront;

/** {@code @CachePut}. */
class PutTest {
  @OnBoth
  void aOneTimeCodeCanBeReadBack(App app) {
    Codes codes = app.bean(Codes.class);
    long user = Database.newId();
    assertThat(codes.current(user)).isNull();
    String code = codes.issue(user);
    assertThat(codes.current(user)).isEqualTo(code);
  }

  @OnBoth
  void theLaterOfTwoPutsBackToBackIsStored(App app) {
    Codes codes = app.bean(Codes.class);
    long user = Database.newId();
    // Often enough for some pairs to fall in one millisecond.
    for (int i = 0; i < 200; i++) {
      codes.issue(user);
      String code = codes.issue(user);
      assertThat(codes.current(user)).isEqualTo(code);
    }
  }

  @OnBoth
  void aPutRightAfterAnEvictionOrAClearIsStored(App app) {
    Codes codes = app.bean(Codes.class);
    long user = Database.newId();
    for (int i = 0; i < 100; i++) {
      codes.revoke(user);
      String afterEviction = codes.issue(user);
      assertThat(codes.current(user)).isEqualTo(afterEviction);
      app.cache("codes").clear();
      String afterClear = codes.issue(user);
      assertThat(codes.current(user)).isEqualTo(afterClear);
    }
  }

  @OnBoth
  void aLonePutSurvivesTheEvictionOfManyOtherKeys(App app) {
    Codes codes = app.bean(Codes.class);
    List<Long> users = Stream.generate(Database::newId).limit(200).toList();
    // With 200 keys against 5,000, some are all but sure to share a hash.
    List<String> issued =
        app.transaction()
            .execute(
                status -> {
                  together(
                      10,
                      thread -> {
                        Stream.generate(Database::newId).limit(500).forEach(codes::revoke);
                        return null;
                      });
                  return users.stream().map(codes::issue).toList();
                });
    assertThat(users.stream().map(codes::current)).isEqualTo(issued);
  }

  @OnBoth
  void aPutReplacesTheCachedValueWithoutALoad(App app) {
    long id = Database.newRow("old");
    app.read(id);
    app.products.save(id, "plain");
    assertThat(app.read(id)).isEqualTo("plain");
    app.products.saveInTransaction(id, "in its own transaction");
    assertThat(app.read(id)).isEqualTo("in its own transaction");
    app.transaction().execute(status -> app.products.save(id, "in an outer transaction"));
    assertThat(app.read(id)).isEqualTo("in an outer transaction");
    app.products.saveByResult(id, "keyed by its result");
    assertThat(app.read(id)).isEqualTo("keyed by its result");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aNewRowThatIsKeyedByItsResultIsStored(App app) {
    long id = Database.newId();
    app.products.saveByResult(id, "made");
    assertThat(app.read(id)).isEqualTo("made");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aTransactionReadsItsOwnPutAndStoresTheLast(App app) {
    Codes codes = app.bean(Codes.class);
    long user = Database.newId();
    String last =
        app.transaction()
            .execute(
                status -> {
                  codes.revoke(user);
                  codes.issue(user);
                  String code = codes.issue(user);
                  assertThat(codes.current(user)).isEqualTo(code);
                  return code;
                });
    assertThat(codes.current(user)).isEqualTo(last);
  }

  @OnBoth
  void aPutAfterItsTransactionsOwnClearIsStored(App app) {
    Codes codes = app.bean(Codes.class);
    long user = Database.newId();
    String code =
        app.transaction()
            .execute(
                status -> {
                  app.cache("codes").clear();
                  return codes.issue(user);
                });
    assertThat(codes.current(user)).isEqualTo(code);
  }

  @OnBoth
  void anEvictionOrAClearAfterAPutInOneTransactionWins(App app) {
    Codes codes = app.bean(Codes.class);
    long user = Database.newId();
    for (Runnable removal :
        List.<Runnable>of(() -> codes.revoke(user), app.cache("codes")::clear)) {
      app.transaction()
          .executeWithoutResult(
              status -> {
                codes.issue(user);
                removal.run();
                assertThat(codes.current(user)).isNull();
              });
      assertThat(codes.current(user)).isNull();
    }
  }

  @OnBoth
  void aPutThatIsRolledBackIsNeverSeenByOthers(App app) {
    long id = Database.newRow("saved");
    app.transaction()
        .executeWithoutResult(
            status -> {
              app.products.save(id, "draft");
              elsewhere(() -> app.assertOnlyStockIsStale(app.read(id), "draft", "saved"));
              status.setRollbackOnly();
            });
    app.assertOnlyStockIsStale(app.read(id), "draft", "saved");
  }

  @OnBoth
  void aPutThatUnlessRulesOutLeavesTheOldValue(App app) {
    long id = Database.newRow("old");
    app.products.saveUnlessPreview(id, "saved");
    app.products.saveUnlessPreview(id, "preview");
    assertThat(app.read(id)).isEqualTo("saved");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aPutWhoseMethodThrowsLeavesTheOldValue(App app) {
    long id = Database.newRow("old");
    app.read(id);
    app.checkpoints.once(
        Point.WRITING,
        id,
        () -> {
          throw new IllegalArgumentException();
        });
    assertThatThrownBy(() -> app.products.save(id, "new"))
        .isInstanceOf(IllegalArgumentException.class);
    assertThat(app.read(id)).isEqualTo("old");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aPutWhoseMethodFirstReadsTheSameKeyIsStored(App app, boolean sync) {
    long id = Database.newRow("a");
    app.bean(Storefront.class).append(id, "b", sync);
    app.bean(Storefront.class).append(id, "c", sync);
    assertThat(app.read(id, sync)).isEqualTo("abc");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aPutAndAnEvictionOnOneMethodBothTakeEffect(App app) {
    long id = Database.newRow("old");
    app.names.find(id);
    app.products.saveEvictingName(id, "new");
    assertThat(app.read(id)).isEqualTo("new");
    assertThat(app.loads(id)).isEqualTo(1);
    assertThat(app.names.find(id)).isEqualTo("new");
  }

  @OnBoth
  void aPutAfterItsMethodsOwnClearIsStored(App app) {
    long id = Database.newRow("old");
    app.products.saveAfterClearing(id, "new");
    assertThat(app.read(id)).isEqualTo("new");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aPutFencesASlowerLoad(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.LOADED, id, () -> app.products.save(id, "new"));
    assertThat(app.read(id, sync)).isEqualTo("old");
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void aPutThatIsOvertakenByAnotherDoesNotLeaveTheOlderValue(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITTEN, id, () -> app.products.save(id, "second"));
    app.products.save(id, "first");
    app.assertOnlyStockIsStale(app.read(id), "first", "second");
  }

  @OnBoth
  void aPutKeyedByItsResultThatIsOvertakenDoesNotLeaveTheOlderValue(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITTEN, id, () -> app.products.saveByResult(id, "second"));
    app.products.saveByResult(id, "first");
    app.assertOnlyStockIsStale(app.read(id), "first", "second");
  }

  @OnBoth
  void aPutThatBeganFirstAndWroteLastDoesNotLeaveTheOlderValue(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITING, id, () -> app.products.save(id, "first"));
    app.products.save(id, "second");
    assertThat(app.read(id)).isEqualTo("second");
  }

  @OnBoth
  void aPutThatIsOvertakenByAnEvictionIsNotStored(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITTEN, id, () -> app.products.rename(id, "second"));
    app.products.save(id, "first");
    app.assertOnlyStockIsStale(app.read(id), "first", "second");
  }

  @OnBoth
  void aPutFromASnapshotOlderThanAnotherWriteIsNotStored(App app) {
    long id = Database.newRow("old");
    app.transaction()
        .executeWithoutResult(
            status -> {
              Product product = app.bean(ProductRepository.class).findById(id).orElseThrow();
              elsewhere(() -> app.products.rename(id, "new"));
              app.products.save(id, product.getName());
            });
    assertThat(Database.name(id)).isEqualTo("new");
    app.assertOnlyStockIsStale(app.read(id), "old", "new");
  }
}
