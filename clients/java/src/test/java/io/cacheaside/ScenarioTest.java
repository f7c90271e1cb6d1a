package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Runs clients/scenarios.json, which says what its fields mean. The Python client runs it too. */
class ScenarioTest {
  private static final ObjectMapper JSON = new ObjectMapper();

  @TestFactory
  Stream<DynamicTest> scenarios() throws IOException {
    JsonNode all = JSON.readTree(Path.of("../scenarios.json").toFile()).required("scenarios");
    return Stream.of(Setup.LETTUCE, Setup.JEDIS)
        .flatMap(
            setup ->
                all.valueStream()
                    .map(
                        one ->
                            DynamicTest.dynamicTest(
                                setup + ": " + one.get("name").asText(), () -> run(setup, one))));
  }

  private static void run(Setup setup, JsonNode scenario) {
    try (Server server = Server.standalone()) {
      if (scenario.has("policies")) {
        server.call("CONFIG", "SET", "cacheaside.policies", scenario.get("policies").toString());
      }
      Cacheaside.Builder builder =
          Cacheaside.builder(setup.factory(List.of(server), 0)).timeout(Duration.ofSeconds(10));
      for (var setting : scenario.path("client").properties()) {
        int value = setting.getValue().asInt();
        switch (setting.getKey()) {
          case "timeout" -> builder.timeout(Duration.ofMillis(value));
          case "max_waiting" -> builder.maxWaiting(value);
          case "max_fallback_loads" -> builder.maxFallbackLoads(value);
          default -> throw new IllegalArgumentException(setting.getKey());
        }
      }
      try (Cacheaside cache = builder.build()) {
        server.call("CONFIG", "RESETSTAT");
        new Run(setup + ": " + scenario.get("name"), server, cache).steps(scenario);
      }
    }
  }

  static Object plain(JsonNode json) {
    return JSON.convertValue(json, Object.class);
  }

  static Object command(Server server, JsonNode args) {
    List<String> words = args.valueStream().map(JsonNode::asText).toList();
    return server.call(words.get(0), words.subList(1, words.size()).toArray(String[]::new));
  }

  static void assertWithin(long number, JsonNode step, String min, String max) {
    assertThat(number).isBetween(step.path(min).asLong(0), step.path(max).asLong(Long.MAX_VALUE));
  }

  private static final class Run {
    private final String name;
    private final Server server;
    private final Cacheaside cache;
    private final Map<String, ScenarioCall> started = new HashMap<>();

    Run(String name, Server server, Cacheaside cache) {
      this.name = name;
      this.server = server;
      this.cache = cache;
    }

    void steps(JsonNode parent) {
      for (JsonNode step : parent.path("steps")) {
        try {
          if (step.path("eventually").asBoolean()) {
            Waits.until(() -> catchThrowable(() -> step(step)) == null);
          } else {
            step(step);
          }
        } catch (RuntimeException | AssertionError e) {
          throw new AssertionError(name + ": " + step + ": " + e.getMessage(), e);
        }
      }
    }

    private void step(JsonNode step) {
      ScenarioCall named = started.get(step.path("name").asText());
      switch (step.get("do").asText()) {
        case "command" -> IntStream.range(0, step.path("times").asInt(1)).forEach(i -> send(step));
        case "count" -> assertWithin(count(step.get("of").asText()), step, "min", "max");
        case "transaction" -> transaction(step);
        case "loading" -> Waits.until(() -> named.loads.get() >= step.path("loads").asInt(1));
        case "open" -> named.gate.open("");
        case "join" -> named.check(step);
        case "freeze" -> server.freeze();
        case "thaw" -> server.thaw();
        case "sleep" -> Waits.sleep(step.get("ms").asLong());
        default -> {
          ScenarioCall call = new ScenarioCall(server, cache, step, () -> steps(step));
          if (step.has("start")) {
            started.put(step.get("start").asText(), call);
          } else {
            call.check(step);
          }
        }
      }
    }

    private void send(JsonNode step) {
      Object reply = command(server, step.get("args"));
      JsonNode expected = step.path("reply");
      for (int i = 0; i < expected.size(); i++) {
        assertThat("" + ((List<?>) reply).get(i)).isEqualTo(expected.get(i).asText());
      }
      if (expected.isValueNode()) {
        assertThat("" + reply).isEqualTo(expected.asText());
      }
      if (step.has("min") || step.has("max")) {
        assertWithin((Long) reply, step, "min", "max");
      }
    }

    private long count(String of) {
      if ("decode_errors".equals(of)) {
        return cache.count(Counter.DECODE_ERRORS);
      }
      String field =
          "blocked".equals(of)
              ? "\nblocked_clients:"
              : "cmdstat_cacheaside." + of.substring("calls:".length()) + ":calls=";
      var found =
          Pattern.compile("(?i)" + field + "(\\d+)")
              .matcher(server.call("INFO", "everything").toString());
      return found.find() ? Long.parseLong(found.group(1)) : 0;
    }

    private void transaction(JsonNode step) {
      var database = new DriverManagerDataSource("jdbc:h2:mem:" + UUID.randomUUID());
      var manager = new JdbcTransactionManager(database);
      cache.observe(manager);
      new TransactionTemplate(manager)
          .executeWithoutResult(
              status -> {
                JdbcTemplate jdbc = new JdbcTemplate(database);
                jdbc.execute("create table shop (id int); select * from shop");
                if (step.path("changes").asBoolean()) {
                  jdbc.update("insert into shop values (1)");
                }
                steps(step);
                if (step.path("rollback").asBoolean()) {
                  status.setRollbackOnly();
                }
              });
    }
  }
}
