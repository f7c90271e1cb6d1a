package io.cacheaside;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.StringRedisSerializer;
import org.springframework.util.Assert;

/** A scenario's step that calls the client, with its scripted loader. It starts when it is made. */
final class ScenarioCall {
  static final RedisSerializer<String> CODEC =
      new StringRedisSerializer() {
        @Override
        public String deserialize(byte[] bytes) {
          Assert.isTrue(!"garbage".equals(super.deserialize(bytes)), "it does not decode");
          return super.deserialize(bytes);
        }
      };

  final AtomicInteger loads = new AtomicInteger();
  final Gate gate = new Gate();

  private final Server server;
  private final Cacheaside cache;
  private final JsonNode step;
  private final Runnable innerSteps;
  private final long began = System.nanoTime();
  private final ThreadLocal<Long> version = new ThreadLocal<>();
  private final ThreadLocal<Throwable> thrown = new ThreadLocal<>();
  private final Set<Thread> callers = ConcurrentHashMap.newKeySet();
  private final List<CompletableFuture<Outcome>> outcomes = new ArrayList<>();
  private volatile boolean onCaller = true;

  private record Outcome(Object value, String error, Throwable cause) {}

  ScenarioCall(Server server, Cacheaside cache, JsonNode step, Runnable innerSteps) {
    this.server = server;
    this.cache = cache;
    this.step = step;
    this.innerSteps = innerSteps;
    if (step.has("start")) {
      outcomes.addAll(Waits.spawn(step.path("callers").asInt(1), i -> attempt()));
    } else {
      for (int i = 0; i < step.path("times").asInt(1); i++) {
        outcomes.add(completedFuture(attempt()));
      }
    }
  }

  void check(JsonNode expected) {
    for (Outcome outcome : Waits.join(outcomes)) {
      assertThat(outcome.error)
          .as("%s", outcome.cause)
          .isEqualTo(expected.path("error").textValue());
      if (expected.has("returns")) {
        assertThat(outcome.value).isEqualTo(ScenarioTest.plain(expected.get("returns")));
      }
      if (expected.has("size")) {
        assertThat((Map<?, ?>) outcome.value).hasSize(expected.get("size").asInt());
      }
    }
    ScenarioTest.assertWithin(loads.get(), expected, "loads", "loads");
    ScenarioTest.assertWithin(loads.get(), expected, "min_loads", "max_loads");
    ScenarioTest.assertWithin((System.nanoTime() - began) / 1_000_000, expected, "", "within");
    assertThat(onCaller).isEqualTo(expected.path("on_caller").asBoolean(onCaller));
  }

  private Outcome attempt() {
    callers.add(Thread.currentThread());
    try {
      return new Outcome(call(), null, null);
    } catch (UnavailableException e) {
      return new Outcome(null, "unavailable", e);
    } catch (InvalidationException e) {
      return new Outcome(null, "invalidation", e);
    } catch (RuntimeException e) {
      return new Outcome(null, e == thrown.get() ? "loader" : "mistake", e);
    }
  }

  private Object call() {
    JsonNode given = step.path("keys");
    List<String> keys =
        given.isNumber()
            ? IntStream.range(0, given.asInt()).mapToObj(i -> "k" + i).toList()
            : given.valueStream().map(JsonNode::asText).toList();
    String key = step.path("key").asText();
    return switch (step.get("do").asText()) {
      case "get" -> region().get(key, () -> load(List.of(key)).get(key));
      case "get_many" -> region().getMany(keys, id -> id, this::load);
      case "preload" -> (int) region().preload(keys, id -> id, this::load);
      case "invalidate" -> invalidate(keys, step.path("options"));
      case "write" -> {
        cache.write(keys, innerSteps);
        yield null;
      }
      default -> throw new AssertionError("unknown step");
    };
  }

  private int invalidate(List<String> keys, JsonNode options) {
    boolean soft = options.path("soft").asBoolean();
    if (!options.has("version")) {
      String[] all = keys.toArray(String[]::new);
      return soft ? cache.softInvalidate(all) : cache.invalidate(all);
    }
    long at = options.get("version").asLong();
    return keys.stream()
        .mapToInt(key -> soft ? cache.softInvalidate(key, at) : cache.invalidate(key, at))
        .sum();
  }

  private Region<String> region() {
    Region<String> region = cache.region(CODEC);
    for (var option : step.path("options").properties()) {
      Duration time = Duration.ofMillis(option.getValue().asLong());
      region =
          switch (option.getKey()) {
            case "ttl" -> region.ttl(time);
            case "null_ttl" -> region.nullTtl(time);
            case "grace" -> region.grace(time);
            case "lease" -> region.lease(time);
            case "extend_for" -> region.extendFor(time);
            case "backoff" -> region.backoff(time);
            case "wait" -> region.maxWait(time);
            case "max_age" -> region.maxAge(time);
            case "no_stale" -> region.noStale();
            case "serve_stale" -> region.serveStale();
            case "stale_if_error" -> region.staleIfError();
            case "background" -> region.background();
            case "wait_for_slot" -> region.waitForSlot();
            default -> throw new AssertionError("unknown option " + option.getKey());
          };
    }
    return step.path("loader").findValue("version") == null
        ? region
        : region.version(value -> version.get());
  }

  private Map<String, String> load(List<String> ids) {
    JsonNode script = step.path("loader");
    assertThat(script).as("a loader for this call").isNotEmpty();
    onCaller &= callers.contains(Thread.currentThread());
    JsonNode result = script.get(Math.min(loads.getAndIncrement(), script.size() - 1));
    if (result.has("command")) {
      ScenarioTest.command(server, result.get("command"));
    }
    if (result.path("gated").asBoolean()) {
      gate.get();
    }
    Waits.sleep(result.path("sleep").asLong());
    if (result.has("error")) {
      RuntimeException error =
          switch (result.get("error").asText()) {
            case "source" -> new DataAccessResourceFailureException("the connection is lost");
            case "wrapped" -> Gate.lostConnection();
            default -> new NoSuchElementException("not found");
          };
      thrown.set(error);
      throw error;
    }
    version.set(result.path("version").asLong());
    Map<String, String> rows = new HashMap<>();
    result.path("rows").forEachEntry((id, row) -> rows.put(id, row.textValue()));
    for (String id : result.has("rows") ? List.<String>of() : ids) {
      rows.put(
          id,
          result.has("inner")
              ? region().get(id, result.get("inner")::asText)
              : result.path("value").textValue());
    }
    return rows;
  }
}
