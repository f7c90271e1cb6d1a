package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.UUID;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.SimpleKeyGenerator;
import org.springframework.context.i18n.LocaleContextHolder;

/** Runs clients/keys.json, the keys that the follower's rules also make. It describes itself. */
class FollowerKeysTest {
  @Test
  void callsAreCachedUnderTheKeysThatTheFollowerMakes() throws IOException {
    JsonNode cases = new ObjectMapper().readTree(Path.of("../keys.json").toFile()).get("spring");
    LocaleContextHolder.setLocale(Locale.US);
    try (Server server = Server.standalone();
        var application = Annotated.start(server, List.of())) {
      Cache shops = application.getBean(CacheManager.class).getCache("shops");
      for (JsonNode one : cases) {
        Object[] arguments = one.get("row").valueStream().map(FollowerKeysTest::value).toArray();
        shops.get(SimpleKeyGenerator.generateKey(arguments), () -> "row");
        assertThat(server.call("KEYS", "*")).isEqualTo(List.of(one.get("key").asText()));
        server.call("FLUSHALL");
      }
    } finally {
      LocaleContextHolder.resetLocaleContext();
    }
  }

  private static Object value(JsonNode column) {
    String text = column.get(1).asText().repeat(column.path(2).asInt(1));
    return switch (column.get(0).asText()) {
      case "null" -> null;
      case "integer" -> Long.valueOf(text);
      case "boolean" -> Boolean.valueOf(text);
      case "text" -> text;
      case "binary" -> HexFormat.of().parseHex(text);
      case "uuid" -> UUID.fromString(text);
      case "decimal" -> new BigDecimal(text);
      case "date" -> LocalDate.parse(text);
      case "time" -> LocalTime.parse(text);
      case "datetime" -> LocalDateTime.parse(text);
      default -> throw new IllegalArgumentException(column.toString());
    };
  }
}
