package io.cacheaside;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Counters;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.runtime.Threads;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import redis.clients.jedis.exceptions.JedisConnectionException;

/** Servers and links of a test's own, and the commands that such tests send. */
abstract class LinkFixture {
  static final Duration SHORT = Duration.ofMillis(300);
  static final int MAX_WAITING = 2;
  static final byte[][] LEASING = Command.words("LEASE", 600_000, "BOUND");

  final Counters counters = new Counters();
  private final Threads threads = new Threads(null);
  private final Deque<AutoCloseable> opened = new ArrayDeque<>();

  @AfterEach
  void closeAll() throws Exception {
    for (AutoCloseable one : opened) {
      one.close();
    }
    threads.close();
  }

  Server own(Server server) {
    opened.addLast(server);
    return server;
  }

  Link link(RedisConnectionFactory factory, Duration timeout) {
    opened.push(((DisposableBean) factory)::destroy);
    Link link = Link.open(factory, timeout, MAX_WAITING, threads, counters);
    opened.push(link::close);
    return link;
  }

  Link link(Library library, Server server, Duration timeout) {
    return link(library.factory(at(server)), timeout);
  }

  /** One for each library, for a test whose servers take long to set up. */
  List<Link> links(RedisConfiguration servers, Duration timeout) {
    return Stream.of(Library.values()).map(one -> link(one.factory(servers), timeout)).toList();
  }

  Cacheaside client(Library library, RedisConfiguration servers, Duration timeout) {
    RedisConnectionFactory factory = library.factory(servers);
    opened.push(((DisposableBean) factory)::destroy);
    Cacheaside client = Cacheaside.builder(factory).timeout(timeout).build();
    opened.push(client);
    return client;
  }

  List<Cacheaside> clients(RedisConfiguration servers, Duration timeout) {
    return Stream.of(Library.values()).map(one -> client(one, servers, timeout)).toList();
  }

  static RedisStandaloneConfiguration at(Server server) {
    return new RedisStandaloneConfiguration(Server.HOST, server.port);
  }

  static Command get(String key) {
    return Command.of(Verb.GET, key, LEASING);
  }

  static Command set(String key, Object value) {
    return Command.of(Verb.SET, key, value, "FORCE");
  }

  static Command peek(String key) {
    return Command.of(Verb.PEEK, key);
  }

  static Reply send(Link link, Command command) {
    return link.sendAlways(List.of(command)).get(0);
  }

  /** As in "hit value" or "miss". */
  static String status(Reply reply) {
    return (reply.text(0) + " " + reply.text(1)).trim();
  }

  static boolean hasValue(Server server, String key) {
    try {
      return server.says("hit", "CACHEASIDE.PEEK", key);
    } catch (JedisConnectionException e) {
      // Sentinel drops the clients of a server that it promotes.
      return false;
    }
  }

  /** Has another process take the key's lease, and returns its token. */
  static String lease(Server server, String key) {
    return (String) ((List<?>) server.call("CACHEASIDE.GET", key, "LEASE", "600000")).get(2);
  }

  static CompletableFuture<Reply> block(Link link, String key) {
    return link.block(key, LEASING, Deadline.in(Duration.ofMinutes(5)));
  }

  /** Waits until what the link writes arrives at that server. */
  static void awaitWritesAt(Server server, Link link, String keyStart) {
    String key = keyStart + UUID.randomUUID();
    Waits.until(() -> link.send(List.of(set(key, "v"))).get(0).isOk() && hasValue(server, key));
  }
}
