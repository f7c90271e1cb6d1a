package io.cacheaside.internal.near;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.cacheaside.internal.protocol.News;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;

/**
 * One watcher's lease, and an index of its copies, so that news costs only what it drops. {@link
 * Copies} guards it.
 */
final class Holdings {
  private static final int STRIPES = 1024;

  /** A read that began before this is older than all the copies, and so may use any. */
  private final long neverLeased = System.nanoTime();

  volatile long leaseEndNanos = neverLeased;

  /** How many answers have been applied. */
  volatile long answers;

  /** A thread is freeing its copies. */
  boolean isSwept;

  private boolean ended;
  private final NavigableMap<String, Copy> byName = new TreeMap<>();
  private final Map<String, Set<Copy>> byTag = new HashMap<>();
  private final NavigableSet<Copy> byEnd =
      new TreeSet<>(
          Comparator.<Copy>comparingLong(copy -> copy.endNanos).thenComparing(copy -> copy.name));

  // The last answer that named a key, by its hash. So a read under way needs no record of its own.
  private final long[] changedIn = new long[STRIPES];
  private long purgedIn;

  /** One character for each byte, as a prefix may end inside a character. */
  static String name(byte[] bytes) {
    return new String(bytes, ISO_8859_1);
  }

  private static int stripe(String name) {
    return Math.floorMod(name.hashCode(), STRIPES);
  }

  /** Whether news may have overtaken a read that was sent after that many answers. */
  boolean mayHaveChanged(String name, long answersBefore) {
    return ended || purgedIn > answersBefore || changedIn[stripe(name)] > answersBefore;
  }

  /** Null if it has none. */
  Copy get(String name) {
    return byName.get(name);
  }

  void add(Copy copy) {
    byName.put(copy.name, copy);
    byEnd.add(copy);
    copy.tags.forEach(tag -> byTag.computeIfAbsent(tag, same -> new HashSet<>(2)).add(copy));
  }

  void remove(Copy copy) {
    if (byName.remove(copy.name, copy)) {
      byEnd.remove(copy);
      for (String tag : copy.tags) {
        byTag.compute(
            tag, (same, copies) -> copies.remove(copy) && copies.isEmpty() ? null : copies);
      }
    }
  }

  /** Notes the news, and has each copy that it covers dropped. That must not change the index. */
  void apply(News news, Consumer<Copy> drop) {
    long answer = answers + 1;
    if (news.hasPurges()) {
      purgedIn = answer;
    }
    if (news.dropsAll()) {
      byEnd.forEach(drop);
    }
    for (byte[] key : news.keys()) {
      String name = name(key);
      changedIn[stripe(name)] = answer;
      Optional.ofNullable(byName.get(name)).ifPresent(drop);
    }
    for (byte[] tag : news.tags()) {
      byTag.getOrDefault(name(tag), Set.of()).forEach(drop);
    }
    for (byte[] prefix : news.prefixes()) {
      String start = name(prefix);
      byName.subMap(start, start + Character.MAX_VALUE).values().forEach(drop);
    }
    answers = answer;
  }

  /** A copy whose time is up, or whose watcher has ended. Null if there is none. */
  Copy firstExpired(long nowNanos) {
    Copy first = byEnd.isEmpty() ? null : byEnd.first();
    return first != null && (ended || nowNanos - first.endNanos >= 0) ? first : null;
  }

  boolean hasEnded() {
    return ended;
  }

  /** Ends the lease for good. An end by the clock would renew it for a read that has stalled. */
  void end() {
    ended = true;
    leaseEndNanos = neverLeased;
  }
}
