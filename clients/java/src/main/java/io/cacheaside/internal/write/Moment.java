package io.cacheaside.internal.write;

import io.cacheaside.internal.protocol.Reply;
import java.io.Serializable;

/**
 * When a view of the source began.
 *
 * @param mark the server's last MARK before then, or null. By the clock alone, a change just before
 *     the view would count as one after it
 */
public record Moment(long nanos, byte[] mark) implements Serializable {
  private static volatile byte[] lastMark;

  public static Moment now() {
    byte[] mark = lastMark;
    return new Moment(System.nanoTime(), mark);
  }

  /** Takes the reply to a MARK. A server ignores marks that are not its own. */
  static byte[] note(Reply reply) {
    if (reply.error() != null) {
      return null;
    }
    byte[] mark = (byte[]) reply.fields().get(0);
    lastMark = mark;
    return mark;
  }

  /** Null stands for a time that is not known, and so may be any. */
  public static Moment earlier(Moment one, Moment other) {
    return one == null || other == null ? null : one.nanos - other.nanos <= 0 ? one : other;
  }

  /** The BACKDATE from a token or mark that had arrived by then. */
  public long millisBefore(long arrivedNanos) {
    return Math.max(0, arrivedNanos - nanos) / 1_000_000 + 1;
  }
}
