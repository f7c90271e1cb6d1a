package io.cacheaside.spring;

import io.cacheaside.CacheasideException;
import io.cacheaside.Entry;
import io.cacheaside.UnavailableException.Reason;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Transaction;
import io.cacheaside.internal.write.Writer;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;

/** Stores a value at once, even in a transaction, unless the key has one: one caller wins. */
final class PutIfAbsent {
  private static final long PAUSE_MILLIS = 10;

  private PutIfAbsent() {}

  /**
   * Gives the key's own value, or null if it had none.
   *
   * @param token orders a value that was loaded after a miss; null if there was none
   */
  static Cache.ValueWrapper run(
      Engine engine, Options<Object> options, String key, Object value, List<Object> token) {
    Invalidation.Put put = options.put(key, value, null, false);
    Writer writer = engine.views.writer();
    Transaction transaction = writer.transaction();
    if (put == null || transaction != null && transaction.changed(key)) {
      // The transaction holds the key, so nobody else can store in it.
      Cache.ValueWrapper own = existing(engine, options, key);
      if (own == null && put != null) {
        engine.invalidate(List.of(Call.blocking(engine).put(options, key, value, null)));
      }
      return own;
    }
    Command store =
        Command.of(
            put.store().verb(),
            put.store().args(),
            token == null ? "FORCE" : token,
            "NX",
            "BY",
            writer.id());
    // Another writer's hold refuses every value, until that writer is done.
    for (Deadline end = Deadline.in(options.maxWait); ; end.pause(PAUSE_MILLIS)) {
      AtomicReference<CacheasideException> mistake = new AtomicReference<>();
      Reply reply = engine.syncs.sendAndWait(writer, List.of(store), mistake::set).get(0);
      reply.orThrow();
      if (reply.isOk()) {
        if (transaction != null) {
          transaction.invalidateOnRollback(key);
        }
        if (mistake.get() != null) {
          throw mistake.get();
        }
        return null;
      }
      Cache.ValueWrapper existing = existing(engine, options, key);
      if (existing != null) {
        return existing;
      }
      if (token != null) {
        // A load that was overtaken is not stored, and so its caller has not won.
        return new SimpleValueWrapper(value);
      }
      if (end.passed()) {
        throw engine.counters.unavailable(Reason.WAIT_TIMEOUT, key, null);
      }
    }
  }

  private static Cache.ValueWrapper existing(Engine engine, Options<Object> options, String key) {
    Entry<Object> entry = engine.lookup(options, key).entry();
    return entry == null ? null : new SimpleValueWrapper(entry.value());
  }
}
