package io.cacheaside.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheaside.Entry;
import io.cacheaside.UnavailableException;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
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
    Moment began = Moment.now();
    Found<Object> found = engine.lookup(cache.options(key), name);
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
      // It may be any of those reads' fill, and nothing says when its load began.
      engine.writes.invalidate(
          new Writer(asyncCall().caller, null, Writer.newId()), List.of(Invalidation.of(name)));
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
   * It may follow a write all the same. So once it is stored it is put as well, which fences slower
   * loads. If it is refused, it does not invalidate, or crowds of fills would fence each other for
   * ever.
   */
  private void fillByHand(Miss miss, Object key, String name, Object value) {
    if (!Futures.join(miss.found.fill(value))) {
      if (differs(key, name, value)) {
        evict(key);
      }
    } else if (miss.found.isIn(null)) {
      Invalidation.Put put = cache.options(key).putLoaded(name, value, miss.began, false);
      engine.invalidate(List.of(Invalidation.of(name).putting(put)));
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
    evict(key, false);
  }

  @Override
  public boolean evictIfPresent(Object key) {
    boolean wasThere = owner == null && remove(cache.format.key(key));
    evict(key, true);
    return wasThere;
  }

  /** Of many callers, one finds the value. INVALIDATE alone would count a running load as one. */
  private boolean remove(String name) {
    List<Reply> replies =
        engine.link.send(
            List.of(
                Command.of(Command.Verb.PEEK, name),
                Command.of(Command.Verb.INVALIDATE, name, "BY", engine.views.writer().id())));
    return replies.get(0).error() == null
        && Answer.parse(replies.get(0).fields(), 0).status() == Answer.Status.HIT
        && List.of(1L).equals(replies.get(1).fields());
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
