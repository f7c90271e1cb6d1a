package io.cacheaside.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;

/**
 * GET's five-part reply, which MGET gives for each key and PEEK gives too.
 *
 * @param value null for "no such row", or if there is no value
 * @param version the value's, or for a miss the lowest that will be accepted; may be null
 * @param keepMillis how long a near cache may keep the value, from when the read was sent; or 0
 * @param tags those of a value that may be kept, as its watcher's news will name them
 */
public record Answer(
    Status status,
    byte[] value,
    byte[] token,
    Long version,
    long ageMillis,
    long keepMillis,
    List<byte[]> tags) {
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
    int next = at + FIELDS;
    long keep = next < fields.size() && fields.get(next) instanceof Long millis ? millis : 0;
    return new Answer(
        status,
        (byte[]) fields.get(at + 1),
        (byte[]) fields.get(at + 2),
        version == null ? null : Long.valueOf(new String(version, UTF_8)),
        (Long) fields.get(at + 4),
        keep,
        keep == 0 ? List.of() : tags(fields, next + 1));
  }

  /** A tag is a number, and the next key's answer begins with a word or an error. */
  private static List<byte[]> tags(List<Object> fields, int from) {
    List<byte[]> tags = new ArrayList<>();
    for (Object field : fields.subList(from, fields.size())) {
      if (!(field instanceof byte[] tag) || Character.isLetter(tag[0])) {
        break;
      }
      tags.add(tag);
    }
    return tags;
  }

  /** How many of the reply's fields it took. */
  public int length() {
    return keepMillis == 0 ? FIELDS : FIELDS + 1 + tags.size();
  }

  public boolean hasValue() {
    return status == Status.HIT || status == Status.STALE;
  }
}
