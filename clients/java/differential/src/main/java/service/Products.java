package service;

import java.util.Optional;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Cached reads and writes on JPA. */
@Service
public class Products {
  private final ProductRepository repository;
  private final Checkpoints checkpoints;

  Products(ProductRepository repository, Checkpoints checkpoints) {
    this.repository = repository;
    this.checkpoints = checkpoints;
  }

  @Cacheable("products")
  public Product find(long id) {
    return load(id).orElseThrow(NotFoundException::new);
  }

  @Cacheable(cacheNames = "products", sync = true)
  public Product findSync(long id) {
    return load(id).orElseThrow(NotFoundException::new);
  }

  @Cacheable(cacheNames = "products", sync = true)
  @Transactional(readOnly = true)
  public Product findWithTags(long id) {
    Product product = load(id).orElseThrow(NotFoundException::new);
    product.getTags().size();
    return product;
  }

  @Cacheable("products")
  public Optional<Product> findOptional(long id) {
    return load(id);
  }

  @Cacheable(cacheNames = "products", sync = true)
  public Optional<Product> findOptionalSync(long id) {
    return load(id);
  }

  @Cacheable(cacheNames = "products", unless = "#result == null")
  public Product findUnlessMissing(long id) {
    return load(id).orElse(null);
  }

  @Cacheable({"products", "featured"})
  public Product findFeatured(long id) {
    return load(id).orElseThrow(NotFoundException::new);
  }

  @CacheEvict(cacheNames = "products", key = "#id")
  @Transactional
  public void rename(long id, String name) {
    write(id, name);
  }

  @CacheEvict(cacheNames = "products", key = "#id", beforeInvocation = true)
  public void renameEvictingFirst(long id, String name) {
    write(id, name);
  }

  @CacheEvict(cacheNames = "products", allEntries = true)
  public void renameEvictingAll(long id, String name) {
    write(id, name);
  }

  @CacheEvict(
      cacheNames = {"products", "featured"},
      key = "#id")
  public void renameFeatured(long id, String name) {
    write(id, name);
  }

  @CachePut(cacheNames = "products", key = "#id")
  public Product save(long id, String name) {
    return write(id, name);
  }

  @CachePut(cacheNames = "products", key = "#id")
  @Transactional
  public Product saveInTransaction(long id, String name) {
    return write(id, name);
  }

  @CachePut(cacheNames = "products", key = "#result.id")
  public Product saveByResult(long id, String name) {
    return write(id, name);
  }

  @CachePut(cacheNames = "products", key = "#id", unless = "#result.name == 'preview'")
  public Product saveUnlessPreview(long id, String name) {
    return "preview".equals(name) ? new Product(id, name) : write(id, name);
  }

  @Caching(
      put = @CachePut(cacheNames = "products", key = "#id"),
      evict = @CacheEvict(cacheNames = "names", key = "#id"))
  public Product saveEvictingName(long id, String name) {
    return write(id, name);
  }

  @Caching(
      put = @CachePut(cacheNames = "products", key = "#id"),
      evict = @CacheEvict(cacheNames = "products", allEntries = true, beforeInvocation = true))
  public Product saveAfterClearing(long id, String name) {
    return write(id, name);
  }

  private Optional<Product> load(long id) {
    return checkpoints.load(id, () -> repository.findById(id));
  }

  private Product write(long id, String name) {
    return checkpoints.write(
        id,
        () -> {
          Product product = repository.findById(id).orElseGet(() -> new Product(id, name));
          product.setName(name);
          return repository.saveAndFlush(product);
        });
  }
}
