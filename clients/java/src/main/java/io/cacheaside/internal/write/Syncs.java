package io.cacheaside.internal.write;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Futures;
import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.runtime.Threads;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * Sends writes with a SYNC behind them, which says whether a near cache has yet to hear of them.
 */
public final class Syncs {
  private static final int PURGES = -1;
  private static final List<Object> SYNCED = List.of(0L);

  private final Link link;
  private final Threads threads;
  private final Counters counters;

  /**
   * The commands' replies.
   *
   * @param synced ends, on any thread, once no copy from before the writes that succeeded can be
   *     used. Its result is null, or the mistake in the set-up that made it take a whole lease
   */
  public record Written(List<Reply> replies, CompletableFuture<CacheasideException> synced) {}

  public Syncs(Link link, Threads threads, Counters counters) {
    this.link = link;
    this.threads = threads;
    this.counters = counters;
  }

  /** For a writer that blocks. It waits as {@link Writer#after} says. */
  public List<Reply> sendAndWait(
      Writer writer, List<Command> commands, Consumer<CacheasideException> onMistake) {
    Written written = Futures.join(send(commands, writer.caller()::sendAlways));
    Optional.ofNullable(Futures.join(writer.after(written.synced))).ifPresent(onMistake);
    return written.replies;
  }

  /** The same for the changes that others have made to a key, for a put that made none itself. */
  public void catchUp(Writer writer, String key) {
    Command sync = Command.of(Verb.SYNC, key);
    Map<Command, Reply> first = Map.of(sync, link.sendAlways(List.of(sync)).get(0));
    var synced = new SyncWait(link, threads, counters).start(first, false);
    CacheasideException mistake = Futures.join(writer.after(synced));
    if (mistake != null) {
      throw mistake;
    }
  }

  /** Commands that change no value may be among them. */
  CompletableFuture<Written> send(
      List<Command> commands, Function<List<Command>, CompletableFuture<List<Reply>>> sender) {
    Integer[] groups = new Integer[commands.size()];
    Map<Integer, Integer> syncAt = new HashMap<>();
    List<Command> all = new ArrayList<>(commands);
    for (int i = 0; i < groups.length; i++) {
      Integer group = groupOf(commands.get(i));
      groups[i] = group;
      // A cluster's purge is synced on every primary, once they all have it.
      if (group != null
          && !(group == PURGES && link.isCluster())
          && syncAt.putIfAbsent(group, all.size()) == null) {
        all.add(
            group == PURGES
                ? Command.of(Verb.SYNCPURGE)
                : Command.of(Verb.SYNC, commands.get(i).args()[0]));
      }
    }
    return sender
        .apply(all)
        .thenApply(
            replies -> {
              Map<Command, Reply> pending = new HashMap<>();
              boolean purgedCluster = false;
              for (int i = 0; i < groups.length; i++) {
                if (groups[i] != null && replies.get(i).error() == null) {
                  Integer at = syncAt.get(groups[i]);
                  if (at == null) {
                    purgedCluster = true;
                  } else if (!isSynced(replies.get(at))) {
                    pending.put(all.get(at), replies.get(at));
                  }
                }
              }
              return new Written(
                  replies.subList(0, groups.length),
                  pending.isEmpty() && !purgedCluster
                      ? Futures.done()
                      : new SyncWait(link, threads, counters).start(pending, purgedCluster));
            });
  }

  /** For a wait that has nobody to throw to. */
  static void logMistake(CacheasideException mistake) {
    if (mistake != null) {
      Logging.LOG.error("Redis refused to sync a write", mistake);
    }
  }

  static boolean isSynced(Reply reply) {
    return SYNCED.equals(reply.fields());
  }

  /** One SYNC does for all the writes of a slot. Null for a command that is no write. */
  private Integer groupOf(Command command) {
    return switch (command.verb()) {
      case INVALIDATE, HOLD, SET, SETNULL -> link.slotOf(command.args()[0]);
      case PURGE -> PURGES;
      default -> null;
    };
  }
}
