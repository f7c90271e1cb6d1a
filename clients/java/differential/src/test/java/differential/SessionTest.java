package differential;

import static differential.Threads.elsewhere;
import static org.assertj.core.api.Assertions.assertThat;

import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.util.List;
import java.util.function.Supplier;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.support.ResourceHolderSupport;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import service.Basket;
import service.Bodies;
import service.Codes;
import service.Product;
import service.ProductRepository;

/** What a session or a thread may have in it when a read misses. */
class SessionTest {
  private static EntityManager entities(App app) {
    return SharedEntityManagerCreator.createSharedEntityManager(
        app.bean(EntityManagerFactory.class));
  }

  @OnBoth
  void anEntityMayReferToOneThatIsNotSavedYet(App app) {
    long id = Database.newRow("tea");
    app.transaction()
        .executeWithoutResult(
            status -> {
              Basket basket = new Basket();
              entities(app).persist(basket);
              basket.setNext(new Basket());
              assertThat(app.names.find(id)).isEqualTo("tea");
            });
  }

  /** Memory that grew with the square of the rows would not fit in the tests' heap. */
  @OnBoth
  void anImportMayMissForEveryRow(App app) {
    app.transaction()
        .executeWithoutResult(
            status -> {
              for (int row = 0; row < 6000; row++) {
                long id = Database.newId();
                String name = app.bean(Bodies.class).cached(id, () -> "tea");
                assertThat(name).isEqualTo("tea");
                entities(app).persist(new Product(id, name));
              }
              status.setRollbackOnly();
            });
  }

  @OnBoth
  void aChangeToAReadOnlyEntityIsNotCachedInAList(App app) {
    long id = Database.newRow("saved");
    ProductRepository rows = app.bean(ProductRepository.class);
    Supplier<List<Product>> read =
        () -> app.bean(Bodies.class).cached(id, () -> rows.findAllById(List.of(id)));
    app.readOnlyTransaction()
        .executeWithoutResult(
            status -> {
              rows.findById(id).orElseThrow().setName("masked");
              read.get();
            });
    app.assertOnlyStockIsStale(read.get().get(0).getName(), "masked", "saved");
  }

  @OnBoth
  void aMessageListenersResourcesAreNoSession(App app) {
    long id = Database.newRow("tea");
    elsewhere(
        () -> {
          TransactionSynchronizationManager.bindResource("queue", new ResourceHolderSupport() {});
          app.names.findSync(id);
          app.names.findSync(id);
          Codes codes = app.bean(Codes.class);
          assertThat(codes.issue(id)).isEqualTo(codes.current(id));
        });
    assertThat(app.loads(id)).isEqualTo(1);
  }

  @OnBoth
  void anEntityThatOnlySeemsChangedStopsNoCaching(App app) {
    long id = Database.newRow("tea");
    Basket basket = new Basket();
    app.transaction().executeWithoutResult(status -> entities(app).persist(basket));
    for (int round = 0; round < 3; round++) {
      app.transaction(Propagation.SUPPORTS)
          .executeWithoutResult(
              status -> {
                entities(app).find(Basket.class, basket.getId());
                app.names.find(id);
              });
    }
    assertThat(app.loads(id)).isLessThan(3);
  }
}
