package io.cacheaside.internal.filter;

import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.runtime.Logging;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * How to build a filter.
 *
 * @param errorRate null for the server's default
 */
public record Recipe(
    String prefix,
    long capacity,
    Double errorRate,
    Duration ttl,
    Supplier<? extends Stream<String>> scan) {
  void warn(String what) {
    Logging.LOG.warn("The filter " + Logging.quote(prefix) + " " + what);
  }

  Command begin(boolean ifDue) {
    String rate = errorRate == null ? null : BigDecimal.valueOf(errorRate).toPlainString();
    return Command.of(
        Verb.FILTER,
        "BEGIN",
        prefix,
        capacity,
        Command.option("ERROR", rate),
        Command.flag("IFDUE", ifDue));
  }
}
