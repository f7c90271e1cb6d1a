package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.spi.ToolProvider;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** The rules that keep the packages apart, which Java's access levels cannot express. */
class LayoutTest {
  private static final Path SOURCES = Path.of("src/main/java/io/cacheaside");
  private static final Path CLASSES = Path.of("target/classes/io/cacheaside");
  private static final List<String> LOWEST_FIRST =
      List.of(
          "runtime", "protocol", "connection", "write", "view", "near", "read", "filter", "buffer");
  private static final Pattern IMPORT =
      Pattern.compile("import (?:static )?io\\.cacheaside\\.(?:internal\\.)?(\\w+)");

  @Test
  void internalPackagesImportOneWay() throws IOException {
    List<String> allowed =
        new ArrayList<>(
            List.of(
                "Entry",
                "Row",
                "Counter",
                "CacheasideException",
                "InvalidationException",
                "UnavailableException"));
    for (String name : LOWEST_FIRST) {
      allowed.add(name);
      for (Path file : files(SOURCES.resolve("internal").resolve(name))) {
        assertThat(IMPORT.matcher(Files.readString(file)).results().map(match -> match.group(1)))
            .as(file.toString())
            .isSubsetOf(allowed);
      }
    }
  }

  @Test
  void noPublicSignatureNamesAnInternalType() throws IOException {
    List<String> args = new ArrayList<>(List.of("-protected"));
    files(CLASSES).forEach(file -> args.add(file.toString()));
    StringWriter signatures = new StringWriter();
    PrintWriter out = new PrintWriter(signatures);
    ToolProvider.findFirst("javap").orElseThrow().run(out, out, args.toArray(String[]::new));
    assertThat(signatures.toString())
        .contains("public final class io.cacheaside.Region")
        .doesNotContain("io.cacheaside.internal");
  }

  private static List<Path> files(Path directory) throws IOException {
    try (Stream<Path> all = Files.list(directory)) {
      return all.filter(Files::isRegularFile).toList();
    }
  }
}
