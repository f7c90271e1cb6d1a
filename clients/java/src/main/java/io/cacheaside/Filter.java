package io.cacheaside;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.read.Options;
import io.cacheaside.internal.view.Views;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import java.util.Spliterators;
import java.util.function.Supplier;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * A Bloom filter of the keys that exist under a prefix. Reads of other keys get null without a
 * load. Not available in a cluster.
 */
public final class Filter {
  private static final int KEYS_PER_ADD = 1000;

  private final Link link;
  private final String prefix;
  private final Double errorRate;

  Filter(Link link, String prefix, Double errorRate) {
    this.link = link;
    this.prefix = Objects.requireNonNull(prefix, "prefix");
    this.errorRate = errorRate;
  }

  /** The share of absent keys that still reach the source. The default is 0.01. */
  public Filter errorRate(double rate) {
    return new Filter(link, prefix, rate);
  }

  /**
   * Builds the filter and swaps it in. If that fails, the build is freed and the old filter stays.
   *
   * @param scan queries the database's primary for whole keys. It is called once the server has
   *     begun to note inserts, because a list made earlier could miss some. The stream is closed.
   * @return how many keys were added
   */
  public long build(long capacity, Duration ttl, Supplier<? extends Stream<String>> scan) {
    Views.refuseInside("A filter's build");
    Options.positive("ttl", ttl);
    String rate = errorRate == null ? null : BigDecimal.valueOf(errorRate).toPlainString();
    Object id = call("BEGIN", prefix, capacity, Command.option("ERROR", rate));
    try {
      long added = add(id, scan);
      call("COMMIT", id, Command.option("PX", ttl));
      return added;
    } catch (Throwable e) {
      abort(id, e);
      throw e;
    }
  }

  private long add(Object id, Supplier<? extends Stream<String>> scan) {
    long added = 0;
    try (Stream<String> stream = scan.get()) {
      List<String> batch = new ArrayList<>();
      for (Iterator<String> keys = stream.iterator(); keys.hasNext(); ) {
        batch.add(keys.next());
        if (batch.size() == KEYS_PER_ADD || !keys.hasNext()) {
          call("ADD", id, batch);
          added += batch.size();
          batch.clear();
        }
      }
    }
    return added;
  }

  /** The server would keep the build's memory, and so refuse later builds. */
  private void abort(Object id, Throwable error) {
    try {
      call("ABORT", id);
    } catch (RuntimeException e) {
      error.addSuppressed(e);
    }
  }

  /** Like {@link #build}, from an iterator. */
  public long buildFromIterator(
      long capacity, Duration ttl, Supplier<? extends Iterator<String>> scan) {
    return build(
        capacity,
        ttl,
        () -> StreamSupport.stream(Spliterators.spliteratorUnknownSize(scan.get(), 0), false));
  }

  /** Sends reads under the prefix to the source again. */
  public void drop() {
    call("DROP", prefix);
  }

  private Object call(Object... args) {
    return link.sendAlways(List.of(Command.of(Verb.FILTER, args))).get(0).orThrow().get(0);
  }
}
