package differential;

import static differential.Threads.finish;
import static differential.Threads.start;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.InvalidClassException;
import java.io.ObjectInputStream;
import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import java.util.function.LongFunction;
import org.springframework.data.redis.serializer.SerializationException;
import service.Bodies;
import service.Codes;
import service.Point;
import service.Product;
import service.ProductMapper;
import service.Storefront;

/** {@code @Cacheable} and {@code @CacheEvict}, outside any transaction or request. */
class AnnotationTest {
  @OnBoth
  void aRowIsLoadedOnceForEachChange(App app, boolean sync) {
    long id = Database.newRow("0");
    for (int i = 0; i < 20; i++) {
      app.products.rename(id, "" + i);
      assertThat(app.read(id, sync)).isEqualTo("" + i);
      assertThat(app.read(id, sync)).isEqualTo("" + i);
    }
    assertThat(app.loads(id)).isEqualTo(20);
  }

  @OnBoth
  void aLoadThatAnEvictionOvertakesIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.LOADED, id, () -> app.products.rename(id, "new"));
    assertThat(app.read(id, sync)).isEqualTo("old");
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void aLoadThatAClearOvertakesIsNotCached(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.LOADED, id, () -> app.products.renameEvictingAll(id, "new"));
    assertThat(app.read(id, sync)).isEqualTo("old");
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void aSyncMethodMayCallAnotherOnTheSameKey(App app) {
    long id = Database.newRow("tea");
    assertThat(finish(start(() -> app.bean(Storefront.class).show(id))).getName()).isEqualTo("tea");
    assertThat(app.read(id)).isEqualTo("tea");
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aLoadersExceptionReachesOnlyItsOwnCaller(App app, boolean sync) {
    long id = Database.newRow("tea");
    RuntimeException error = new IllegalStateException();
    app.checkpoints.once(
        Point.LOADED,
        id,
        () -> {
          throw error;
        });
    assertThatThrownBy(() -> app.read(id, sync)).isSameAs(error);
    assertThat(app.read(id, sync)).isEqualTo("tea");
  }

  @OnBoth
  void aReadBetweenAnEarlyEvictionAndItsWriteLeavesNothingOld(App app, boolean sync) {
    long id = Database.newRow("old");
    app.meanwhile(Point.WRITING, id, () -> app.read(id, sync));
    app.products.renameEvictingFirst(id, "new");
    app.assertOnlyStockIsStale(app.read(id, sync), "old", "new");
  }

  @OnBoth
  void anEarlyEvictionHoldsThoughItsMethodThrows(App app) {
    long id = Database.newRow("old");
    app.read(id);
    app.checkpoints.once(
        Point.WRITTEN,
        id,
        () -> {
          throw new IllegalStateException();
        });
    assertThatThrownBy(() -> app.products.renameEvictingFirst(id, "new"))
        .isInstanceOf(IllegalStateException.class);
    assertThat(app.read(id)).isEqualTo("new");
  }

  @OnBoth
  void allEntriesEmptiesItsOwnCacheAndNoOther(App app) {
    long id = Database.newRow("old");
    long neighbour = Database.newRow("neighbour");
    long elsewhere = Database.newRow("in another cache");
    for (String name : List.of("old", "new")) {
      app.products.renameEvictingAll(id, name);
      assertThat(app.read(id)).isEqualTo(name);
      app.read(neighbour);
      app.names.find(elsewhere);
    }
    assertThat(app.loads(neighbour)).isEqualTo(2);
    assertThat(app.loads(elsewhere)).isEqualTo(1);
  }

  @OnBoth
  void severalCacheNamesAreAllFilledAndAllEvicted(App app) {
    long id = Database.newRow("old");
    app.products.findFeatured(id);
    assertThat(app.cache("products").get(id, Product.class).getName()).isEqualTo("old");
    assertThat(app.cache("featured").get(id, Product.class).getName()).isEqualTo("old");
    app.products.renameFeatured(id, "new");
    assertThat(app.products.findFeatured(id).getName()).isEqualTo("new");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  @OnBoth
  void aLoadForSeveralCacheNamesThatIsOvertakenIsCachedInNone(App app) {
    long id = Database.newRow("old");
    app.meanwhile(Point.LOADED, id, () -> app.products.renameFeatured(id, "new"));
    app.products.findFeatured(id);
    app.assertOnlyStockIsStale(app.products.findFeatured(id).getName(), "old", "new");
  }

  @OnBoth
  void anOptionalIsCachedEmptyOrFull(App app, boolean sync) {
    long id = Database.newId();
    LongFunction<Optional<Product>> find =
        sync ? app.products::findOptionalSync : app.products::findOptional;
    assertThat(find.apply(id)).isEmpty();
    assertThat(find.apply(id)).isEmpty();
    app.products.rename(id, "made");
    assertThat(find.apply(id).map(Product::getName)).contains("made");
    assertThat(find.apply(id).map(Product::getName)).contains("made");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  @OnBoth
  void aNullIsCached(App app, boolean sync) {
    long id = Database.newId();
    assertThat(app.readName(id, sync)).isNull();
    assertThat(app.readName(id, sync)).isNull();
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void aResultThatUnlessRulesOutIsNotCached(App app) {
    long id = Database.newId();
    assertThat(app.products.findUnlessMissing(id)).isNull();
    Database.insert(id, "made");
    assertThat(app.products.findUnlessMissing(id).getName()).isEqualTo("made");
    assertThat(app.read(id)).isEqualTo("made");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  @OnBoth
  void anEntryThatNoLongerDecodesIsReplaced(App app, boolean sync) {
    long id = Database.newRow("tea");
    app.cache("products").put(id, new FromAnOlderRelease());
    assertThat(app.timeToLive("products", id)).isPositive();
    if (app.side == Side.STOCK) {
      assertThatThrownBy(() -> app.read(id, sync)).isInstanceOf(SerializationException.class);
    } else {
      assertThat(app.read(id, sync)).isEqualTo("tea");
      assertThat(app.read(id, sync)).isEqualTo("tea");
      assertThat(app.loads(id)).isEqualTo(1);
    }
  }

  private static final class FromAnOlderRelease implements Serializable {
    private static final long serialVersionUID = 1;

    private void readObject(ObjectInputStream input) throws InvalidClassException {
      throw new InvalidClassException("The class has changed");
    }
  }

  @OnBoth
  void aCachedMethodFindsWhatItHasPutInItsOwnKey(App app) {
    long id = Database.newId();
    Codes codes = app.bean(Codes.class);
    assertThat(app.bean(Bodies.class).cached(id, () -> codes.issue(id).equals(codes.current(id))))
        .isTrue();
  }

  @OnBoth
  void evictingFirstInATransactionAlsoDropsWhatTheMethodRead(App app) {
    long id = Database.newRow("old");
    String read =
        app.transaction()
            .execute(
                status -> {
                  app.bean(Bodies.class)
                      .evictingFirst(
                          id,
                          () -> {
                            app.names.find(id);
                            app.bean(ProductMapper.class).rename(id, "new");
                          });
                  return app.names.find(id);
                });
    app.assertOnlyStockIsStale(read, "old", "new");
  }

  @OnBoth
  void aPutThatCannotBeSerializedStillInvalidates(App app) {
    long id = Database.newRow("old");
    app.names.find(id);
    app.bean(ProductMapper.class).rename(id, "new");
    assertThatThrownBy(() -> app.bean(Bodies.class).putting(id, Object::new))
        .hasMessageContaining("serialize");
    app.assertOnlyStockIsStale(app.names.find(id), "old", "new");
  }
}
