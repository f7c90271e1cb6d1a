package service;

import java.util.function.Consumer;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.event.TransactionalEventListener;

/** Writes whose listeners use the cache once the transaction has committed. */
@Service
public class ProductEvents {
  /** Has the product evicted. */
  public record Changed(long id) {}

  /** Has the product read, and its name sent to the subscriber. */
  public record Announced(long id, Consumer<String> subscriber) {}

  private final Products products;
  private final ProductRepository repository;
  private final ApplicationEventPublisher events;

  ProductEvents(Products products, ProductRepository repository, ApplicationEventPublisher events) {
    this.products = products;
    this.repository = repository;
    this.events = events;
  }

  @Transactional
  public void renameAndEvictLater(long id, String name) {
    repository.findById(id).orElseThrow().setName(name);
    events.publishEvent(new Changed(id));
  }

  @Transactional
  public void renameAndAnnounce(long id, String name, Consumer<String> subscriber) {
    // First, so that the listener runs ahead of anything that the eviction leaves for the commit.
    events.publishEvent(new Announced(id, subscriber));
    products.rename(id, name);
  }

  @TransactionalEventListener
  @CacheEvict(cacheNames = "products", key = "#event.id")
  public void evict(Changed event) {}

  @TransactionalEventListener
  public void announce(Announced event) {
    event.subscriber().accept(products.findSync(event.id()).getName());
  }
}
