package service;

import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

/** Cached methods that return futures. */
@Service
public class FutureNames {
  private final Executor executor = task -> new Thread(task).start();
  private final ProductMapper mapper;
  private final Checkpoints checkpoints;

  FutureNames(ProductMapper mapper, Checkpoints checkpoints) {
    this.mapper = mapper;
    this.checkpoints = checkpoints;
  }

  @Cacheable("names")
  public CompletableFuture<String> find(long id) {
    return load(id);
  }

  @Cacheable(cacheNames = "names", sync = true)
  public CompletableFuture<String> findSync(long id) {
    return load(id);
  }

  @Cacheable(cacheNames = "reports", sync = true)
  public CompletableFuture<String> report(long id) {
    return load(id);
  }

  @CacheEvict(cacheNames = "names", key = "#id")
  public CompletableFuture<String> rename(long id, String name) {
    return write(id, name);
  }

  @CacheEvict(cacheNames = "names", key = "#id", beforeInvocation = true)
  public CompletableFuture<String> renameEvictingFirst(long id, String name) {
    return write(id, name);
  }

  @CachePut(cacheNames = "names", key = "#id")
  public CompletableFuture<String> save(long id, String name) {
    return write(id, name);
  }

  private CompletableFuture<String> load(long id) {
    return CompletableFuture.supplyAsync(
        () ->
            Optional.ofNullable(checkpoints.load(id, () -> mapper.name(id)))
                .orElseThrow(NotFoundException::new),
        executor);
  }

  private CompletableFuture<String> write(long id, String name) {
    return CompletableFuture.supplyAsync(
            () -> checkpoints.write(id, () -> mapper.rename(id, name)), executor)
        .thenApply(rows -> name);
  }
}
