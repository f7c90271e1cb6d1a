package io.cacheaside.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.read.LeaselessReads.Found;
import io.cacheaside.internal.read.Reads;
import io.cacheaside.internal.read.Request;
import io.cacheaside.internal.read.Source;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.PurgeNames;
import io.cacheaside.internal.write.Writer;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.RedisCache;

/**
 * A handle on one named cache. It is a RedisCache so that Boot's metrics know it.
 *
 * <p>Spring calls {@code put} both to fill after a miss and, for {@code @CachePut}, to announce a
 * write, and after a miss it may not call it at all. But it asks the manager for the cache anew for
 * each annotation on each call. So each gets a handle of its own, and a {@code put} is a fill only
 * if this handle has just missed that key.
 */
final class CacheasideCache extends RedisCache {

  private final NamedCache cache;
  private final Engine engine;

  /** The call whose annotation this handle serves, or null. */
  private final Invocation owner;

  /** Set if that call ends after its method returns. Its puts and evictions come on any thread. */
  private final Call later;

  // By thread, for a handle that an application keeps and shares.
  private final ThreadLocal<Miss> missed = new ThreadLocal<>();

  // A future's put comes on any thread, so it is matched only on a handle that had just one read.
  private final AtomicReference<Miss> missedAsync = new AtomicReference<>();
  private final AtomicInteger asyncReads = new AtomicInteger();

  CacheasideCache(NamedCache cache, Invocation owner) {
    super(cache.name, cache.unusedWriter, cache.config);
    this.cache = cache;
    this.owner = owner;
    engine = cache.engine;
    later =
        owner == null || owner.style == Invocation.Style.BLOCKING
            ? null
            : Call.async(engine, owner);
  }

  /** Another handle on the same cache. */
  CacheasideCache forCall(Invocation invocation) {
    return new CacheasideCache(cache, invocation);
  }

  @Override
  public CacheStatistics getStatistics() {
    return cache.statistics.getCacheStatistics(cache.name);
  }

  @Override
  public void clearStatistics() {
    cache.statistics.reset(cache.name);
  }

  @Override
  protected Object lookup(Object key) {
    missed.remove();
    String name = cache.format.key(key);
    Moment began = Moment.now();
    Found<Object> found = engine.lookup(cache.options(key), name);
    cache.countRead(found.entry() != null);
    if (found.entry() != null) {
      return Objects.requireNonNullElse(found.entry().value(), NullValue.INSTANCE);
    }
    missed.set(new Miss(name, found, began));
    if (owner != null && owner == Invocation.current() && later == null) {
      owner.afterLoad(found.admitThread());
    }
    return null;
  }

  /** Another cache with the same keys may have stored a null, whatever this one allows. */
  @Override
  protected Object fromStoreValue(Object stored) {
    return stored == NullValue.INSTANCE ? null : stored;
  }

  @Override
  public <T> T get(Object key, Callable<T> loader) {
    Source<Object> source =
        Source.of(
            () -> {
              try {
                return loader.call();
              } catch (Exception e) {
                throw new ValueRetrievalException(key, loader, e);
              }
            });
    try {
      return Reads.join(
          readThrough(engine.request(cache.options(key), source), cache.format.key(key)));
    } catch (UnavailableException e) {
      // Spring rethrows this one's cause. Any other goes to the CacheErrorHandler, and a lenient
      // handler would answer it by querying the database.
      throw new ValueRetrievalException(key, loader, e);
    }
  }

  @Override
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    String name = cache.format.key(key);
    return asyncCall()
        .read(cache.options(key), Source.ofFuture(loader), request -> readThrough(request, name));
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    asyncReads.incrementAndGet();
    String name = cache.format.key(key);
    Call call = asyncCall();
    return call.read(
        cache.options(key),
        null,
        request ->
            engine
                .leaselessReads
                .lookup(request, name)
                .thenCompose(
                    found -> {
                      cache.countRead(found.entry() != null);
                      if (found.entry() != null) {
                        return completedFuture(new SimpleValueWrapper(found.entry().value()));
                      }
                      missedAsync.set(new Miss(name, found, null));
                      if (call.invocation == null) {
                        return Futures.done();
                      }
                      call.invocation.load = found.nesting();
                      return found
                          .admit()
                          .thenAccept(call.invocation::afterLoad)
                          .thenApply(none -> null);
                    }));
  }

  @SuppressWarnings("unchecked")
  private <T> CompletableFuture<T> readThrough(Request<Object> request, String name) {
    return engine
        .reads
        .get(request, name)
        .thenApply(
            entry -> {
              boolean isLoaded = entry.status() == Entry.Status.LOADED;
              cache.countRead(!isLoaded);
              if (isLoaded) {
                cache.statistics.incPuts(cache.name);
              }
              return (T) entry.value();
            });
  }

  private Call asyncCall() {
    return later != null && owner == Invocation.current() ? later : Call.async(engine, null);
  }

  @Override
  public void put(Object key, Object value) {
    cache.statistics.incPuts(cache.name);
    String name = cache.format.key(key);
    Miss miss = takeMiss(name);
    Miss async = asyncReads.get() == 1 ? missedAsync.getAndSet(null) : null;
    if (miss != null && owner != null) {
      Futures.join(miss.found.fill(value));
    } else if (miss != null && miss.looksLikeLoad(engine.views.current())) {
      if (!Futures.join(miss.found.fill(value)) && differs(key, name, value)) {
        evict(key);
      }
    } else if (async != null && async.isOf(name)) {
      CompletableFuture<?> filled = async.found.fill(value).exceptionally(Change::log);
      if (later != null) {
        owner.atEnd(() -> filled);
      }
    } else if (asyncReads.get() > 1) {
      // It may be any of those reads' fill, and nothing says when its load began.
      engine.writes.invalidate(
          new Writer(asyncCall().caller, null, Writer.newId()), List.of(Invalidation.of(name)));
    } else {
      Call call = call();
      Change change =
          new Change(
              cache,
              call,
              (handler, error) -> handler.handleCachePutError(error, this, key, value));
      Invalidation put = Invalidation.of(name);
      try {
        put = call.put(cache.options(key), name, value, miss == null ? null : miss.began);
      } finally {
        // The write has happened, even if its value cannot be serialized.
        change.send(put);
      }
    }
  }

  private boolean differs(Object key, String name, Object value) {
    Entry<Object> cached = engine.lookup(cache.options(key), name).entry();
    Function<Object, byte[]> bytes = one -> one == null ? null : cache.format.serialize(one);
    return cached != null && !Arrays.equals(bytes.apply(cached.value()), bytes.apply(value));
  }

  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    String name = cache.format.key(key);
    Miss miss = takeMiss(name);
    List<Object> token = miss != null && miss.isUndisturbed() ? miss.found.guard() : null;
    ValueWrapper existing = PutIfAbsent.run(engine, cache.options(key), name, value, token);
    if (existing == null) {
      cache.statistics.incPuts(cache.name);
    }
    return existing;
  }

  private Miss takeMiss(String name) {
    Miss miss = missed.get();
    missed.remove();
    return miss != null && miss.isOf(name) && (owner != null || miss.isRecent()) ? miss : null;
  }

  @Override
  public void evict(Object key) {
    evict(key, false);
  }

  @Override
  public boolean evictIfPresent(Object key) {
    evict(key, true);
    return false;
  }

  private void evict(Object key, boolean beforeMethod) {
    cache.statistics.incDeletes(cache.name);
    evict(
        Invalidation.of(cache.format.key(key)),
        beforeMethod,
        (handler, error) -> handler.handleCacheEvictError(error, this, key));
  }

  @Override
  public void clear() {
    purge("", false);
  }

  /** A purge takes a prefix, so this clears all that the pattern may match, and perhaps more. */
  @Override
  public void clear(String pattern) {
    purge(pattern.split("[*?\\[\\\\]", 2)[0], false);
  }

  @Override
  public boolean invalidate() {
    purge("", true);
    return false;
  }

  private void purge(String keyStart, boolean beforeMethod) {
    PurgeNames names = new PurgeNames(List.of(), List.of(cache.format.prefix() + keyStart));
    evict(
        Invalidation.of(names),
        beforeMethod,
        (handler, error) -> handler.handleCacheClearError(error, this));
  }

  private void evict(Invalidation eviction, boolean beforeMethod, Change.Handling handling) {
    Change change = new Change(cache, call(), handling);
    if (beforeMethod) {
      change.sendBeforeMethod(eviction);
    } else {
      change.send(eviction);
    }
  }

  private Call call() {
    return later != null ? later : Call.blocking(engine);
  }
}
