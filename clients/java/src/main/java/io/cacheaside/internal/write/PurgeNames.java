package io.cacheaside.internal.write;

import io.cacheaside.internal.protocol.Command;
import java.util.List;

/** What a purge matches. */
public record PurgeNames(List<String> tags, List<String> prefixes) {
  /** A key's tags are not known here, so any tag may be one. */
  boolean mayCover(String key) {
    return !tags.isEmpty() || prefixes.stream().anyMatch(key::startsWith);
  }

  Command command(boolean soft, Long writer) {
    return Command.of(
        Command.Verb.PURGE,
        Command.each("TAG", tags),
        Command.each("PREFIX", prefixes),
        Command.flag("SOFT", soft),
        Command.option("BY", writer));
  }
}
