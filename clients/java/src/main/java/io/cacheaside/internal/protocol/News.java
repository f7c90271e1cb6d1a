package io.cacheaside.internal.protocol;

import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;

/**
 * The answer to a watcher's poll: which copies to drop, and for how long the rest may be used.
 *
 * @param leaseMillis counts from when the poll was sent
 */
public record News(
    long leaseMillis,
    boolean dropsAll,
    List<byte[]> keys,
    List<byte[]> tags,
    List<byte[]> prefixes) {

  /** The fields have each array's length ahead of it. */
  public static News parse(List<Object> fields) {
    Iterator<Object> each = fields.listIterator(1);
    return new News(
        (Long) each.next(), (Long) each.next() != 0, array(each), array(each), array(each));
  }

  private static List<byte[]> array(Iterator<Object> fields) {
    List<byte[]> names = new ArrayList<>();
    for (int left = (Integer) fields.next(); left > 0; left--) {
      names.add((byte[]) fields.next());
    }
    return names;
  }

  public boolean hasPurges() {
    return dropsAll || !tags.isEmpty() || !prefixes.isEmpty();
  }
}
