package io.cacheaside.spring;

import io.cacheaside.Entry;
import io.cacheaside.internal.Engine;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.read.LeaselessReads.Found;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.Transaction;
import io.cacheaside.internal.write.Writer;
import java.util.List;
import java.util.function.Supplier;

/** Stores a value at once, even in a transaction, unless the key has one: one caller wins. */
final class PutIfAbsent {
  private PutIfAbsent() {}

  /**
   * Gives the key's own entry, or null if it had none.
   *
   * @param miss the lookup that the caller loaded the value after, or null
   */
  static Entry<Object> run(
      Engine engine, Options<Object> options, String key, Object value, Found<Object> miss) {
    Supplier<Entry<Object>> existing =
        () ->
            Futures.join(engine.leaselessReads.lookup(engine.request(options, null), key)).entry();
    Invalidation.Put put = options.put(key, value, null, false);
    if (put == null) {
      return existing.get();
    }
    Writer writer = engine.views.writer();
    Transaction transaction = writer.transaction();
    if (transaction != null && transaction.changed(key)) {
      // The transaction holds the key, so nobody else can store in it.
      Entry<Object> own = existing.get();
      if (own == null) {
        engine.invalidate(List.of(Call.blocking(engine).put(options, key, value)));
      }
      return own;
    }
    Object guard = miss == null || miss.guard() == null ? "FORCE" : miss.guard();
    Command store =
        Command.of(put.store().verb(), put.store().args(), guard, "NX", "BY", writer.id());
    Reply reply = engine.link.sendAlways(List.of(store)).get(0);
    reply.orThrow();
    if (reply.isOk() && transaction != null) {
      transaction.invalidateOnRollback(key);
    }
    return reply.isOk() ? null : existing.get();
  }
}
