package io.cacheaside.internal.filter;

import java.util.Collections;
import java.util.Iterator;
import java.util.Set;
import java.util.Spliterators;
import java.util.WeakHashMap;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;
import org.springframework.util.Assert;

/** A stream refuses a second reader by itself, but an iterator gives it what is left. */
public final class Iterators {
  private static final Set<Iterator<String>> READ =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  private Iterators() {}

  public static Stream<String> readOnce(Iterator<String> keys) {
    Assert.state(
        !READ.contains(keys),
        "The scan returned an iterator that it had before, so it would hide rows: query again");
    // Empty collections may share one iterator.
    if (keys.hasNext()) {
      READ.add(keys);
    }
    return StreamSupport.stream(Spliterators.spliteratorUnknownSize(keys, 0), false);
  }
}
