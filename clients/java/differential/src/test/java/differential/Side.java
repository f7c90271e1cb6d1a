package differential;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.stream.Stream;

/** The two cache managers. {@code -Dside=stock} or {@code -Dside=ours} runs only one. */
enum Side {
  STOCK,
  OURS;

  boolean isSelected() {
    return name().equalsIgnoreCase(System.getProperty("side", name()));
  }

  String keyPrefix() {
    return this == OURS ? "cacheaside:" : "";
  }

  /** The auto-configurations to leave out. Without them, Boot sets up its own. */
  List<String> exclusions() {
    if (this == OURS) {
      return List.of();
    }
    String imports =
        "META-INF/spring/org.springframework.boot.autoconfigure.AutoConfiguration.imports";
    return Side.class
        .getClassLoader()
        .resources(imports)
        .flatMap(Side::lines)
        .filter(name -> name.startsWith("io.cacheaside."))
        .toList();
  }

  private static Stream<String> lines(URL file) {
    try (var input = file.openStream()) {
      return new String(input.readAllBytes(), StandardCharsets.UTF_8).lines();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
