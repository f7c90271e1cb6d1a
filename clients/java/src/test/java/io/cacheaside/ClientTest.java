package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.UUID;
import org.junit.jupiter.api.AfterEach;
import org.springframework.data.redis.serializer.RedisSerializer;

/** A client and a key prefix for each test. */
abstract class ClientTest {
  static final Duration HOUR = Duration.ofHours(1);

  final String prefix = UUID.randomUUID() + ":";
  final String key = prefix + "key";
  Setup setup;
  Cacheaside cache;
  Region<String> texts;
  private final List<Cacheaside> clients = new ArrayList<>();

  void use(Setup chosen) {
    setup = chosen;
    use(builder());
  }

  void use(Cacheaside.Builder builder) {
    cache = client(builder);
    texts = cache.region(RedisSerializer.string());
  }

  Cacheaside.Builder builder() {
    return Cacheaside.builder(setup.factory()).timeout(Setup.PATIENT).hold(HOUR);
  }

  Cacheaside client(Cacheaside.Builder builder) {
    Cacheaside client = builder.build();
    clients.add(client);
    return client;
  }

  /** A region that shares nothing with {@link #texts} but the server. */
  Region<String> otherProcess() {
    return client(builder()).region(RedisSerializer.string());
  }

  @AfterEach
  void closeClients() {
    clients.forEach(Cacheaside::close);
  }

  /** Values such as "row@7" carry their version. */
  Region<String> versioned() {
    return texts.version(text -> Long.parseLong(text.split("@")[1]));
  }

  String keyOf(Object id) {
    return prefix + id;
  }

  /** The status and the value that the server holds, as in "hit old" or "miss null". */
  String peek(String name) {
    List<?> reply = (List<?>) setup.nodeOf(name).call("CACHEASIDE.PEEK", name);
    return reply.get(0) + " " + reply.get(1);
  }

  /** The status that another reader would get. It takes no lease. */
  String probe(String name) {
    Server node = setup.nodeOf(name);
    List<?> reply = (List<?>) node.call("CACHEASIDE.GET", name, "NOSTALE");
    if (reply.get(2) != null) {
      node.call("CACHEASIDE.RELEASE", name, (String) reply.get(2));
    }
    return (String) reply.get(0);
  }

  long ttlMillis(String name) {
    return (Long) setup.nodeOf(name).call("PTTL", name);
  }

  void awaitBlocked(int count) {
    Waits.until(
        () ->
            setup
                .nodeOf(key)
                .call("INFO", "clients")
                .toString()
                .contains("blocked_clients:" + count + "\r"));
  }

  void policy(String fields) {
    String json = "{\"" + prefix + "\":{" + fields + "}}";
    setup.nodes().forEach(node -> node.call("CONFIG", "SET", "cacheaside.policies", json));
  }

  static void assertUnavailable(UnavailableException.Reason reason, Runnable read) {
    assertThatThrownBy(read::run)
        .isInstanceOfSatisfying(
            UnavailableException.class, e -> assertThat(e.reason()).isEqualTo(reason));
  }

  static <T> T broken() {
    throw Gate.lostConnection();
  }

  static <T> T notFound() {
    throw new NoSuchElementException("no such row");
  }
}
