package io.cacheaside.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.read.LeaselessReads.Found;
import io.cacheaside.internal.read.Options;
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
import java.util.concurrent.atomic.AtomicBoolean;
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
 * each annotation on each call. So each gets a handle of its own, and a {@code put} is a fill if
 * this handle has just missed that key. For a handle used by hand, see {@link Miss}.
 */
final class CacheasideCache extends RedisCache {
  private record OwnMiss(String key, Found<Object> found) {}

  private final NamedCache cache;
  private final Engine engine;

  /** The call whose annotation this handle serves, or null. */
  private final Invocation owner;

  /** Set if that call ends after its method returns. Its puts and evictions come on any thread. */
  private final Call later;

  /** The miss of that call's annotation, on the call's own thread. */
  private OwnMiss missed;

  // A future's put comes on any thread, so it is matched only on a handle that had just one read.
  private final AtomicReference<OwnMiss> missedAsync = new AtomicReference<>();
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

  String keyInRedis(Object key) {
    return cache.format.key(key);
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
    String name = cache.format.key(key);
    Options<Object> options = cache.options(key);
    Entry<Object> near = nearHit(options, name);
    if (near != null) {
      return Objects.requireNonNullElse(answer(near), NullValue.INSTANCE);
    }
    Moment began = Moment.now();
    Found<Object> found = engine.lookup(options, name);
    cache.countRead(found.entry() != null);
    if (!isOwnersCall()) {
      Miss.note(engine, name, found, began);
    } else if (found.entry() == null) {
      missed = new OwnMiss(name, found);
      owner.afterLoad(found.admitThread());
    }
    return found.entry() == null
        ? null
        : Objects.requireNonNullElse(found.entry().value(), NullValue.INSTANCE);
  }

  private Entry<Object> nearHit(Options<Object> options, String name) {
    if (!options.near || !isOwnersCall()) {
      return engine.nearHit(options, name);
    }
    return owner.readsAsLoader()
        ? null
        : engine.nearReads.get(options, name, engine.views.usedTransaction());
  }

  /** A resolver may keep a handle, and use it for other calls. */
  private boolean isOwnersCall() {
    return owner != null && later == null && owner == Invocation.current();
  }

  /** Another cache with the same keys may have stored a null, whatever this one allows. */
  @Override
  protected Object fromStoreValue(Object stored) {
    return stored == NullValue.INSTANCE ? null : stored;
  }

  @Override
  public <T> T get(Object key, Callable<T> loader) {
    String name = cache.format.key(key);
    Options<Object> options = cache.options(key);
    Entry<Object> near = nearHit(options, name);
    if (near != null) {
      return answer(near);
    }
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
      return Reads.join(readThrough(engine.request(options, source), name));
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
        .read(
            cache.options(key),
            name,
            Source.ofFuture(loader),
            this::answer,
            request -> readThrough(request, name));
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    asyncReads.incrementAndGet();
    String name = cache.format.key(key);
    Call call = asyncCall();
    return call.read(
        cache.options(key),
        name,
        null,
        near -> new SimpleValueWrapper(answer(near)),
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
                      missedAsync.set(new OwnMiss(name, found));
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

  private <T> CompletableFuture<T> readThrough(Request<Object> request, String name) {
    return engine.reads.get(request, name).thenApply(this::answer);
  }

  /** Counts a read, and gives its value. */
  @SuppressWarnings("unchecked")
  private <T> T answer(Entry<Object> entry) {
    boolean isLoaded = entry.status() == Entry.Status.LOADED;
    cache.countRead(!isLoaded);
    if (isLoaded) {
      cache.statistics.incPuts(cache.name);
    }
    return (T) entry.value();
  }

  private Call asyncCall() {
    return later != null && owner == Invocation.current() ? later : Call.async(engine, null);
  }

  @Override
  public void put(Object key, Object value) {
    cache.statistics.incPuts(cache.name);
    String name = cache.format.key(key);
    OwnMiss own = isOwnersCall() ? missed : null;
    OwnMiss async = asyncReads.get() == 1 ? missedAsync.getAndSet(null) : null;
    if (own != null && own.key.equals(name)) {
      Futures.join(own.found.fill(value));
    } else if (async != null && async.key.equals(name)) {
      CompletableFuture<?> filled = async.found.fill(value).exceptionally(Change::log);
      if (later != null) {
        owner.atEnd(() -> filled);
      }
    } else if (asyncReads.get() > 1) {
      invalidateInPlaceOfPut(name);
    } else {
      Miss miss = isOwnersCall() || later != null ? null : Miss.take(engine, name);
      if (miss != null && miss.looksLikeLoad(engine.views.current())) {
        fillByHand(miss, key, name, value);
      } else {
        write(key, name, value, miss == null ? null : miss.began);
      }
    }
  }

  /**
   * It may follow a write all the same. So it is sent as a put, which fences slower loads. If it
   * has been overtaken it does not invalidate, or crowds of fills would fence each other for ever.
   */
  private void fillByHand(Miss miss, Object key, String name, Object value) {
    boolean inTransaction = !miss.found.isIn(null);
    Invalidation put = inTransaction ? null : Futures.join(miss.found.asPut(value, miss.began));
    if (put != null) {
      engine.invalidate(List.of(put));
    } else if (inTransaction && Futures.join(miss.found.fill(value))
        || !differs(key, name, value)) {
      engine.syncs.catchUp(engine.views.writer(), name);
    } else {
      evict(key);
    }
  }

  /** For a put that may be any read's fill, so that nothing says when its load began. */
  private void invalidateInPlaceOfPut(String name) {
    Call call = asyncCall();
    CompletableFuture<?> done =
        engine
            .writes
            .invalidateNow(new Writer(call.caller, null, Writer.newId()), Invalidation.of(name))
            .exceptionally(Change::log);
    // It may also be the news of a write, which near caches must have heard when it returns.
    if (later == null || !owner.atEnd(() -> done)) {
      call.awaitHere(done);
    }
  }

  private void write(Object key, String name, Object value, Moment missedAt) {
    Call call = call();
    Invalidation put = Invalidation.of(name);
    try {
      put = call.put(cache.options(key), name, value, missedAt);
    } finally {
      // The write has happened, even if its value cannot be serialized.
      new Change(
              cache, call, (handler, error) -> handler.handleCachePutError(error, this, key, value))
          .send(put);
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
    Miss miss = Miss.take(engine, name);
    List<Object> token = miss != null && miss.isUndisturbed() ? miss.found.guard() : null;
    ValueWrapper existing = PutIfAbsent.run(engine, cache.options(key), name, value, token);
    if (existing == null) {
      cache.statistics.incPuts(cache.name);
    }
    return existing;
  }

  @Override
  public void evict(Object key) {
    eviction(key).send(Invalidation.of(cache.format.key(key)));
  }

  @Override
  public boolean evictIfPresent(Object key) {
    AtomicBoolean wasThere = new AtomicBoolean();
    // Spring's interceptor ignores the answer.
    eviction(key)
        .sendBeforeMethod(
            Invalidation.of(cache.format.key(key)),
            owner == null ? () -> wasThere.set(true) : null);
    return wasThere.get();
  }

  private Change eviction(Object key) {
    cache.statistics.incDeletes(cache.name);
    return new Change(
        cache, call(), (handler, error) -> handler.handleCacheEvictError(error, this, key));
  }

  @Override
  public void clear() {
    clearing().send(purge(""));
  }

  /** A purge takes a prefix, so this clears all that the pattern may match, and perhaps more. */
  @Override
  public void clear(String pattern) {
    clearing().send(purge(pattern.split("[*?\\[\\\\]", 2)[0]));
  }

  @Override
  public boolean invalidate() {
    clearing().sendBeforeMethod(purge(""), null);
    return false;
  }

  private Invalidation purge(String keyStart) {
    return Invalidation.of(new PurgeNames(List.of(), List.of(cache.format.prefix() + keyStart)));
  }

  private Change clearing() {
    return new Change(
        cache, call(), (handler, error) -> handler.handleCacheClearError(error, this));
  }

  private Call call() {
    return later != null ? later : Call.blocking(engine);
  }
}
