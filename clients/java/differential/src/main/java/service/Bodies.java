package service;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import reactor.core.publisher.Mono;

/** Annotated methods whose body the caller gives. */
@Service
public class Bodies {
  @Cacheable(cacheNames = "codes", key = "#id")
  public <T> T cached(long id, Supplier<T> body) {
    return body.get();
  }

  @Cacheable(cacheNames = "quotes", key = "#id")
  public Mono<String> cachedMono(long id, Supplier<Mono<String>> body) {
    return body.get();
  }

  @Cacheable(cacheNames = "quotes", key = "#id", sync = true)
  public CompletableFuture<String> syncFuture(long id, Supplier<CompletableFuture<String>> body) {
    return body.get();
  }

  @CacheEvict(cacheNames = "names", key = "#id", beforeInvocation = true)
  public void evictingFirst(long id, Runnable body) {
    body.run();
  }

  @CachePut(cacheNames = "names", key = "#id")
  public Object putting(long id, Supplier<?> body) {
    return body.get();
  }

  @CachePut(cacheNames = "names", key = "#id")
  public CompletableFuture<String> puttingFuture(
      long id, Supplier<CompletableFuture<String>> body) {
    return body.get();
  }

  @CachePut(cacheNames = "codes", key = "#id")
  public Mono<String> issue(long id, String code) {
    return Mono.just(code);
  }

  @CacheEvict("codes")
  public Mono<Void> revoke(long id) {
    return Mono.empty();
  }
}
