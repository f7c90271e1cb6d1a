package io.cacheaside.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;

/**
 * GET's five-part reply, which MGET gives for each key and PEEK gives too.
 *
 * @param value null for "no such row", or if there is no value
 * @param version the value's, or for a miss the lowest that will be accepted; may be null
 */
public record Answer(Status status, byte[] value, byte[] token, Long version, long ageMillis) {
  public static final int FIELDS = 5;

  /** Whether there is a value, and if not, what the caller is to do. */
  public enum Status {
    HIT,
    STALE,
    MISS,
    WAIT,
    UNAVAILABLE
  }

  public static Answer parse(List<Object> fields, int at) {
    Status status =
        switch (((byte[]) fields.get(at))[0]) {
          case 'h' -> Status.HIT;
          case 's' -> Status.STALE;
          case 'm' -> Status.MISS;
          case 'w' -> Status.WAIT;
          default -> Status.UNAVAILABLE;
        };
    byte[] version = (byte[]) fields.get(at + 3);
    return new Answer(
        status,
        (byte[]) fields.get(at + 1),
        (byte[]) fields.get(at + 2),
        version == null ? null : Long.valueOf(new String(version, UTF_8)),
        (Long) fields.get(at + 4));
  }

  public boolean hasValue() {
    return status == Status.HIT || status == Status.STALE;
  }
}
