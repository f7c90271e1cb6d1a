package io.cacheaside;

import io.cacheaside.internal.write.Invalidation;
import io.cacheaside.internal.write.PurgeNames;
import java.util.List;
import org.springframework.util.Assert;

/** Which entries to invalidate at once: all that have one of these tags or key prefixes. */
public final class Purge {
  private final List<String> tags;
  private final List<String> prefixes;
  private final boolean soft;

  private Purge(List<String> tags, List<String> prefixes, boolean soft) {
    // Checked here too, because in a transaction the server would object only after the commit.
    for (String prefix : prefixes) {
      Assert.isTrue(
          !prefix.isEmpty() && !prefix.endsWith("*"),
          "A prefix is plain text, not a pattern: it cannot be empty or end in *");
    }
    this.tags = tags;
    this.prefixes = prefixes;
    this.soft = soft;
  }

  public static Purge tags(String... tags) {
    return new Purge(List.of(tags), List.of(), false);
  }

  public static Purge prefixes(String... prefixes) {
    return new Purge(List.of(), List.of(prefixes), false);
  }

  /** Only makes the values stale, so that they are served while they are refreshed. */
  public Purge soft() {
    return new Purge(tags, prefixes, true);
  }

  boolean isEmpty() {
    return tags.isEmpty() && prefixes.isEmpty();
  }

  Invalidation invalidation() {
    return Invalidation.of(new PurgeNames(tags, prefixes)).soft(soft);
  }
}
