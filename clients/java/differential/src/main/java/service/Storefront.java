package service;

import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

/** Cached methods that call other cached methods on the same key. */
@Service
public class Storefront {
  private final Products products;
  private final ProductRepository repository;

  Storefront(Products products, ProductRepository repository) {
    this.products = products;
    this.repository = repository;
  }

  @Cacheable(cacheNames = "products", sync = true)
  public Product show(long id) {
    return products.findSync(id);
  }

  @CachePut(cacheNames = "products", key = "#id")
  public Product append(long id, String suffix, boolean sync) {
    Product product = sync ? products.findSync(id) : products.find(id);
    return repository.save(new Product(id, product.getName() + suffix));
  }
}
