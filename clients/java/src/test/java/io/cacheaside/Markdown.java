package io.cacheaside;

import java.util.Locale;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Prints the benchmarks' tables. */
final class Markdown {
  private Markdown() {}

  static String decimal(double number) {
    return String.format(Locale.ROOT, "%.1f", number);
  }

  static void header(String first, String... rest) {
    row(first, (Object[]) rest);
    System.out.println("|---".repeat(1 + rest.length) + "|");
  }

  static void row(String first, Object... rest) {
    System.out.println(
        Stream.of(rest)
            .map(cell -> " " + cell + " |")
            .collect(Collectors.joining("", "| " + first + " |", "")));
  }
}
