package io.cacheaside.spring;

import io.cacheaside.Cacheaside;
import io.cacheaside.InvalidationException;
import io.cacheaside.Lookup;
import io.cacheaside.Purge;
import io.cacheaside.Region;
import io.cacheaside.UnavailableException;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/**
 * A handle on one named cache.
 *
 * <p>Spring calls {@code put} both to fill after a miss and, for {@code @CachePut}, to announce a
 * write, and after a miss it may not call it at all. But it asks the manager for the cache anew for
 * each annotation on each call. So each gets a handle of its own, and a {@code put} is a fill only
 * if this handle has just missed that key. Any other {@code put} invalidates.
 */
final class CacheasideCache implements Cache {
  /** What all handles on a cache share. */
  record Shared(
      String name,
      Cacheaside client,
      Format format,
      Function<Object, Region<Object>> regionFor,
      Executor async) {}

  private record Miss(String key, Consumer<Object> fill) {}

  private final Shared shared;

  // By thread, for a handle that an application keeps and shares.
  private final ThreadLocal<Miss> missed = new ThreadLocal<>();

  // A future's put comes on any thread, so it is matched only on a handle that had just one read.
  private final AtomicReference<Miss> missedAsync = new AtomicReference<>();
  private final AtomicInteger asyncReads = new AtomicInteger();

  CacheasideCache(Shared shared) {
    this.shared = shared;
  }

  @Override
  public String getName() {
    return shared.name();
  }

  @Override
  public Cacheaside getNativeCache() {
    return shared.client();
  }

  @Override
  public ValueWrapper get(Object key) {
    missed.remove();
    return lookup(key, missed::set);
  }

  @Override
  public <T> T get(Object key, Class<T> type) {
    ValueWrapper found = get(key);
    Object value = found == null ? null : found.get();
    Assert.state(
        value == null || type == null || type.isInstance(value),
        () -> "The cached value is not a " + type.getName());
    return cast(value);
  }

  @Override
  public <T> T get(Object key, Callable<T> loader) {
    Supplier<Object> unchecked =
        () -> {
          try {
            return loader.call();
          } catch (Exception e) {
            throw new ValueRetrievalException(key, loader, e);
          }
        };
    try {
      return readThrough(key, unchecked);
    } catch (UnavailableException e) {
      // Spring rethrows this one's cause. Any other goes to the CacheErrorHandler, and a lenient
      // handler would answer it by querying the database.
      throw new ValueRetrievalException(key, loader, e);
    }
  }

  @Override
  public CompletableFuture<?> retrieve(Object key) {
    asyncReads.incrementAndGet();
    // Whether the method's future will hold data from the caller's transaction cannot be known.
    boolean mayFill = !TransactionSynchronizationManager.isActualTransactionActive();
    return async(
        () ->
            lookup(
                key,
                miss ->
                    missedAsync.set(
                        new Miss(
                            miss.key(),
                            value -> {
                              if (mayFill) {
                                shared.async().execute(() -> miss.fill().accept(value));
                              }
                            }))));
  }

  @Override
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    return async(() -> readThrough(key, () -> loader.get().join()));
  }

  @Override
  public void put(Object key, Object value) {
    String name = shared.format().key(key);
    Miss miss = missed.get();
    missed.remove();
    if (miss == null && asyncReads.get() == 1) {
      miss = missedAsync.getAndSet(null);
    }
    if (miss != null && miss.key().equals(name)) {
      miss.fill().accept(value);
    } else {
      // Nothing orders this value against other writers', so storing it could keep the older one.
      shared.client().invalidate(name);
    }
  }

  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    throw new UnsupportedOperationException(
        "putIfAbsent could store a value older than an eviction: use get(key, loader)");
  }

  @Override
  public void evict(Object key) {
    shared.client().invalidate(shared.format().key(key));
  }

  @Override
  public void clear() {
    shared.client().purge(Purge.prefixes(shared.format().prefix()));
  }

  @Override
  public boolean evictIfPresent(Object key) {
    return beforeInvocation(() -> evict(key));
  }

  @Override
  public boolean invalidate() {
    return beforeInvocation(this::clear);
  }

  /** Evicts again after the method, because a reader may have cached the old row while it ran. */
  private static boolean beforeInvocation(Runnable evict) {
    if (Invocations.isOpen()) {
      Invocations.atEnd(evict);
    }
    try {
      evict.run();
    } catch (InvalidationException e) {
      // It tells the caller that the write ran, so it is for the second eviction to throw.
      if (!Invocations.isOpen()) {
        throw e;
      }
    }
    return false;
  }

  private ValueWrapper lookup(Object key, Consumer<Miss> onMiss) {
    String name = shared.format().key(key);
    Lookup<Object> lookup = shared.regionFor().apply(key).lookup(name);
    if (lookup.entry().isEmpty()) {
      onMiss.accept(new Miss(name, lookup::fill));
      if (Invocations.isOpen()) {
        Invocations.atEnd(lookup.admit());
      }
    }
    return lookup.entry().map(entry -> new SimpleValueWrapper(entry.value())).orElse(null);
  }

  private <T> T readThrough(Object key, Supplier<Object> loader) {
    return cast(shared.regionFor().apply(key).get(shared.format().key(key), loader));
  }

  /** A transaction belongs to its thread, so its reads stay there. */
  private <T> CompletableFuture<T> async(Supplier<T> read) {
    boolean inTransaction = TransactionSynchronizationManager.isActualTransactionActive();
    return CompletableFuture.supplyAsync(read, inTransaction ? Runnable::run : shared.async());
  }

  @SuppressWarnings("unchecked")
  private static <T> T cast(Object value) {
    return (T) value;
  }
}
