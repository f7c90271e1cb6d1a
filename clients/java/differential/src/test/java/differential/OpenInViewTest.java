package differential;

import static org.assertj.core.api.Assertions.assertThat;

import service.Codes;
import service.Point;

/** Requests whose JPA session outlives its transactions. */
class OpenInViewTest {
  @OnBoth
  void aRowThatTheSessionReadBeforeAnEvictionIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.CALLING, id, () -> app.products.rename(id, "new"));
    assertThat(app.http.get("/products/%d?sync=%b&first=%d", id, sync, id)).isEqualTo("old");
    app.assertOnlyStockIsStale(get(app, id, sync), "old", "new");
  }

  @OnBoth
  void aRowThatTheSessionReadBeforeAClearIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.CALLING, id, () -> app.products.renameEvictingAll(id, "new"));
    assertThat(app.http.get("/products/%d?sync=%b&first=%d", id, sync, id)).isEqualTo("old");
    app.assertOnlyStockIsStale(get(app, id, sync), "old", "new");
  }

  @OnBoth
  void anUnsavedChangeIsNotCached(App app, boolean sync) {
    long id = Database.newRow("saved");
    assertThat(app.http.get("/products/%d/preview?sync=%b", id, sync)).isEqualTo("draft");
    assertThat(Database.name(id)).isEqualTo("saved");
    app.assertOnlyStockIsStale(get(app, id, sync), "draft", "saved");
  }

  @OnBoth
  void aChangeThatIsUndoneAfterTheLoadIsNotCached(App app, boolean sync) {
    long id = Database.newRow("saved");
    assertThat(app.http.get("/products/%d/preview?sync=%b&undo=true", id, sync)).isEqualTo("draft");
    app.assertOnlyStockIsStale(get(app, id, sync), "draft", "saved");
  }

  @OnBoth
  void aChangeToTheReturnedEntityIsNotCached(App app, boolean sync) {
    long id = Database.newRow("saved");
    for (int i = 0; i < 3; i++) {
      assertThat(app.http.get("/products/%d/decorated?sync=%b", id, sync)).isEqualTo("saved!");
    }
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aSessionThatHasReadAnotherRowCachesAtItsFirstMiss(App app, boolean sync) {
    long id = Database.newRow("tea");
    long other = Database.newRow("other");
    for (int i = 0; i < 5; i++) {
      assertThat(app.http.get("/products/%d?sync=%b&first=%d", id, sync, other)).isEqualTo("tea");
    }
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aRequestReadsItsOwnWrite(App app, boolean sync) {
    long id = Database.newRow("old");
    assertThat(app.http.post("/products/%d/edit?name=new&sync=%b", id, sync)).isEqualTo("old,new");
    assertThat(get(app, id, sync)).isEqualTo("new");
    assertThat(get(app, id, sync)).isEqualTo("new");
    // The session is older than its own eviction, so its second load may go unstored.
    assertThat(app.loads(id)).isBetween(2, 3);
  }

  @OnBoth
  void theEntityOfAMissCanStillLoadItsLazyAssociation(App app) {
    long id = Database.newRow("tea");
    Database.tag(id, "green");
    assertThat(app.http.get("/products/%d/tags", id)).isEqualTo("green");
    assertThat(get(app, id, false)).isEqualTo("tea");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void anAssociationThatTheLoaderFetchedIsCached(App app) {
    long id = Database.newRow("tea");
    Database.tag(id, "green");
    assertThat(app.http.get("/products/%d/fetched-tags", id)).isEqualTo("green");
    assertThat(app.http.get("/products/%d/fetched-tags", id)).isEqualTo("green");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aMissingRowIs404UntilTheMomentItIsMade(App app, boolean sync) {
    long id = Database.newId();
    for (int i = 0; i < 4; i++) {
      assertThat(get(app, id, sync)).isEqualTo("HTTP 404");
    }
    Database.insert(id, "made");
    assertThat(get(app, id, sync)).isEqualTo("made");
  }

  @OnBoth
  void aRequestsPutIsStored(App app) {
    long id = Database.newRow("old");
    assertThat(app.http.post("/products/%d/save?name=new", id)).isEqualTo("new");
    assertThat(get(app, id, true)).isEqualTo("new");
    assertThat(app.loads(id)).isZero();
  }

  @OnBoth
  void aRequestsPutIsStoredAfterItsOwnEviction(App app) {
    long id = Database.newRow("user");
    String code = app.http.post("/products/%d/code", id);
    assertThat(app.bean(Codes.class).current(id)).isEqualTo(code);
  }

  @OnBoth
  void aPutOfARowThatTheSessionReadBeforeAnotherWriteIsNotStored(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.CALLING, id, () -> app.products.rename(id, "new"));
    assertThat(app.http.post("/products/%d/touch", id)).isEqualTo("old");
    assertThat(Database.name(id)).isEqualTo("new");
    app.assertOnlyStockIsStale(get(app, id, true), "old", "new");
  }

  private static String get(App app, long id, boolean sync) {
    return app.http.get("/products/%d?sync=%b", id, sync);
  }
}
