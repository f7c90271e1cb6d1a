package io.cacheaside.internal.near;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.internal.protocol.Answer;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** One value as Redis had it. */
public final class Copy {
  // Measured with compressed pointers: this object, its arrays, and its places in the store and
  // index.
  private static final int OVERHEAD = 384;
  private static final int TAG_OVERHEAD = 304;

  /** Null for "no such row". */
  public final byte[] data;

  public final Long version;
  final Holdings holder;
  final String key;

  /** The key as news names it. */
  final String name;

  final List<String> tags;
  final long endNanos;
  private final long bornNanos;
  volatile Decoded decoded;

  /** News has ended it, though it may still be in the store. */
  volatile boolean isDropped;

  /**
   * What the first serializer to read a copy made of it.
   *
   * @param value null if it is not to be shared
   * @param isProven it is immutable and the same for all, whatever a reader's options say
   */
  record Decoded(Object serializer, Object value, boolean isProven) {}

  Copy(Holdings holder, String key, Answer answer, long sentNanos) {
    this.holder = holder;
    this.key = key;
    String bytes = Holdings.name(key.getBytes(UTF_8));
    name = bytes.equals(key) ? key : bytes;
    // The read that brought these bytes may hand them to its caller.
    data = answer.value() == null ? null : answer.value().clone();
    version = answer.version();
    tags = answer.tags().stream().map(Holdings::name).distinct().toList();
    endNanos = sentNanos + TimeUnit.MILLISECONDS.toNanos(answer.keepMillis());
    bornNanos = sentNanos - TimeUnit.MILLISECONDS.toNanos(answer.ageMillis());
  }

  public long ageMillis(long nowNanos) {
    return Math.max(0, nowNanos - bornNanos) / 1_000_000;
  }

  /** The object that readers through this serializer may share, or null. */
  public Object shared(Object serializer, boolean saidImmutable) {
    Decoded first = decoded;
    return first != null && first.serializer == serializer && (first.isProven || saidImmutable)
        ? first.value
        : null;
  }

  /** A shared object is taken to be as large as its bytes. */
  int weight() {
    Decoded first = decoded;
    long value = data == null ? 0 : data.length * (first == null || first.value == null ? 1L : 2L);
    long keys = name == key ? key.length() : 2L * key.length() + name.length();
    return (int)
        Math.min(Integer.MAX_VALUE, OVERHEAD + keys + value + (long) TAG_OVERHEAD * tags.size());
  }
}
