package differential;

import static differential.Threads.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.Objects;
import java.util.Optional;
import java.util.function.Supplier;
import service.Product;

/** A static master and replica, with reads sent to the replica. */
class ReplicaTest {
  @OnBoth(Setup.REPLICA)
  void valuesAreCachedEvictedAndPut(App app, boolean sync) {
    long id = Database.newRow("old");
    assertThat(app.read(id, sync)).isEqualTo("old");
    assertCachedAs(app, id, "old");
    app.products.rename(id, "new");
    assertCachedAs(app, id, null);
    assertThat(app.read(id, sync)).isEqualTo("new");
    app.products.save(id, "put");
    assertCachedAs(app, id, "put");
    assertThat(app.loads(id)).isEqualTo(2);
  }

  private static void assertCachedAs(App app, long id, String name) {
    Supplier<String> cached =
        () ->
            Optional.ofNullable(app.cache("products").get(id, Product.class))
                .map(Product::getName)
                .orElse(null);
    if (app.side == Side.STOCK) {
      // Only stock may show the replica's lag.
      until(() -> Objects.equals(cached.get(), name));
    }
    assertThat(cached.get()).isEqualTo(name);
  }
}
