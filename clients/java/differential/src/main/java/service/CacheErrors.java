package service;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.springframework.cache.Cache;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Component;

/** The usual error handler: it notes the cache's errors, and lets the request go on. */
@Component
@Profile("error-handler")
public class CacheErrors implements CachingConfigurer, CacheErrorHandler {
  private final List<String> handled = new CopyOnWriteArrayList<>();

  /** Each as the operation and its key, such as "evict 42". */
  public List<String> handled() {
    return handled;
  }

  @Override
  public CacheErrorHandler errorHandler() {
    return this;
  }

  @Override
  public void handleCacheGetError(RuntimeException error, Cache cache, Object key) {
    // Spring answers a swallowed refusal by querying the database.
    if ("UnavailableException".equals(error.getClass().getSimpleName())) {
      throw error;
    }
    handled.add("get " + key);
  }

  @Override
  public void handleCachePutError(RuntimeException error, Cache cache, Object key, Object value) {
    handled.add("put " + key);
  }

  @Override
  public void handleCacheEvictError(RuntimeException error, Cache cache, Object key) {
    handled.add("evict " + key);
  }

  @Override
  public void handleCacheClearError(RuntimeException error, Cache cache) {
    handled.add("clear " + cache.getName());
  }
}
