package near;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;

/** The annotations. Each method's first argument names its cache. */
class Annotated {
  @Cacheable(cacheResolver = "family", key = "#key", sync = true)
  public String sync(String family, String key, Supplier<String> body) {
    return body.get();
  }

  @Cacheable(cacheResolver = "family", key = "#key")
  public String plain(String family, String key, Supplier<String> body) {
    return body.get();
  }

  @Cacheable(cacheResolver = "family", key = "#key", sync = true)
  public CompletableFuture<String> future(String family, String key, Supplier<String> body) {
    return CompletableFuture.completedFuture(body.get());
  }

  @CachePut(cacheNames = "row", key = "#key")
  public String put(String key, Supplier<String> body) {
    return body.get();
  }

  @CacheEvict(cacheNames = "row", key = "#key")
  public String evict(String key, Supplier<String> body) {
    return body.get();
  }

  @CacheEvict(cacheNames = "row", allEntries = true)
  public String evictAll(Supplier<String> body) {
    return body.get();
  }
}
