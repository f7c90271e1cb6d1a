package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheaside.internal.connection.Link;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Outage;
import io.cacheaside.internal.protocol.Reply;
import io.cacheaside.internal.runtime.Deadline;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** The link to one server. */
class LinkTest extends LinkFixture {
  private final Server server = own(Server.standalone());

  @ParameterizedTest
  @EnumSource
  void thousandsOfSubmissionsKeepTheirOrderAndNeitherBlockNorAddThreads(Library library) {
    Link link = link(library, server, Setup.PATIENT);
    link.disconnect();
    server.freeze();
    int threads = ManagementFactory.getThreadMXBean().getThreadCount();
    List<CompletableFuture<List<Reply>>> reads = new ArrayList<>();
    for (int i = 0; i < 2000; i++) {
      link.submitAlways(List.of(set("key", i)));
      reads.add(link.submit(List.of(peek("key"))));
      if (i == 1000) {
        assertThat(reads).noneMatch(CompletableFuture::isDone);
        assertThat(ManagementFactory.getThreadMXBean().getThreadCount()).isLessThan(threads + 5);
        server.thaw();
      }
    }
    assertThat(status(send(link, peek("key")))).isEqualTo("hit 1999");
    for (int i = 0; i < reads.size(); i++) {
      assertThat(status(reads.get(i).join().get(0))).isEqualTo("hit " + i);
    }
  }

  @Test
  void aBlockingSendWorksOnEachOfTheApplicationsEventLoops() {
    var factory = (LettuceConnectionFactory) Library.LETTUCE.factory(at(server));
    Link link = link(factory, Setup.PATIENT);
    var loops = factory.getRequiredNativeClient().getResources().eventLoopGroupProvider();
    var group = loops.allocate(io.lettuce.core.resource.Transports.eventLoopGroupClass());
    for (var loop : group) {
      link.disconnect();
      assertThat(loop.submit(() -> send(link, set("key", "v")).isOk()))
          .succeedsWithin(Setup.PATIENT)
          .isEqualTo(true);
    }
    loops.release(group, 0, 1, TimeUnit.SECONDS);
  }

  @ParameterizedTest
  @EnumSource
  void aBlockingSendOnTheLinksOwnThreadIsRefused(Library library) {
    Link link = link(library, server, Setup.PATIENT);
    server.freeze();
    var nested = link.submit(List.of(peek("key"))).thenApply(first -> send(link, peek("key")));
    server.thaw();
    assertThatThrownBy(nested::join).hasMessageContaining("would wait for itself");
  }

  @ParameterizedTest
  @EnumSource
  void aHiccupReleasesLateLeasesAndKeepsEarlierOnes(Library library) {
    Link link = link(library, server, Duration.ofSeconds(1));
    Waits.until(() -> link.submit(List.of(get("early"))).join().get(0).error() == null);
    server.freeze();
    var late = link.submit(List.of(get("late"), Command.of(Verb.MGET, 2, "a", "b", LEASING)));
    assertThat(late.join()).allMatch(Reply::isSilence);
    server.thaw();
    Waits.until(() -> server.says("cmdstat_cacheaside.mget", "INFO", "commandstats"));
    for (String key : List.of("late", "a", "b")) {
      Waits.until(() -> lease(server, key) != null);
    }
    assertThat(lease(server, "early")).isNull();
  }

  @ParameterizedTest
  @EnumSource
  void threeSilencesPauseReadsButNotInvalidations(Library library) {
    Link link = link(library, server, SHORT);
    awaitWritesAt(server, link, "");
    server.freeze();
    for (int i = 0; i < 3; i++) {
      assertThat(link.send(List.of(peek("key"))).get(0).isSilence()).isTrue();
    }
    assertThat(link.submit(List.of(peek("key")))).isDone();
    assertThat(block(link, "key")).isNull();
    assertThat(send(link, Command.of(Verb.INVALIDATE, "key")).isSilence()).isTrue();
    server.thaw();
    awaitWritesAt(server, link, "");
  }

  @ParameterizedTest
  @EnumSource
  void blockedReadsAreLimitedAndACancelledOneLeavesNoLease(Library library) {
    Link link = link(library, server, Setup.PATIENT);
    String token = lease(server, "cancelled");
    lease(server, "kept");
    var cancelled = block(link, "cancelled");
    var kept = block(link, "kept");
    assertThat(block(link, "third")).isNull();
    server.awaitBlocked(2);
    send(link, set("kept", "v"));
    assertThat(status(kept.join())).isEqualTo("hit v");
    cancelled.cancel(false);
    server.call("CACHEASIDE.RELEASE", "cancelled", token);
    server.awaitBlocked(0);
    Waits.until(() -> lease(server, "cancelled") != null);
    assertThat(status(link.block("cancelled", LEASING, Deadline.in(SHORT)).join()))
        .isEqualTo("wait");
  }

  @ParameterizedTest
  @EnumSource
  void errorsAreToldApartByTheirFirstWord(Library library) {
    Link link = link(library, server, Setup.PATIENT);
    server.call("SET", "OOM", "a string");
    Reply mistake = send(link, get("OOM"));
    assertThat(mistake.errorCode()).isEqualTo("WRONGTYPE");
    assertThat(mistake.error()).isNotInstanceOf(Outage.class);
    server.call("CONFIG", "SET", "maxmemory", "1");
    Reply outage = send(link, set("key", "a secret"));
    assertThat(outage.errorCode()).isEqualTo("OOM");
    assertThat(outage.error()).isInstanceOf(Outage.class).hasMessageNotContaining("channel");
    assertThat(outage.isSilence()).isFalse();
  }

  @ParameterizedTest
  @EnumSource
  void theDatabaseAndPasswordApplyAndAWrongPasswordIsAMistake(Library library) {
    Server locked = own(Server.standalone("--requirepass", "secret"));
    var config = at(locked);
    config.setDatabase(3);
    config.setPassword("secret");
    Link link = link(library.factory(config), Setup.PATIENT);
    assertThat(send(link, set("key", "v")).isOk()).isTrue();
    assertThat(locked.says("db3:keys=1", "INFO", "keyspace")).isTrue();

    config = at(locked);
    config.setPassword("wrong");
    assertThat(send(link(library.factory(config), Setup.PATIENT), peek("key")).error())
        .isNotInstanceOf(Outage.class)
        .hasMessageStartingWith("WRONGPASS");
  }

  @Test
  void onJedisAnIdleConnectionThatTheServerClosedIsNoOutage() {
    Link link = link(Library.JEDIS, server, Setup.PATIENT);
    send(link, set("key", "v"));
    server.call("CLIENT", "KILL", "TYPE", "normal");
    assertThat(status(send(link, peek("key")))).isEqualTo("hit v");
  }

  @Test
  void onJedisAWriteThatAFrozenServerDoesNotReadTimesOut() {
    Link link = link(Library.JEDIS, server, SHORT);
    awaitWritesAt(server, link, "");
    server.freeze();
    assertThat(send(link, set("key", new byte[32 << 20])).isSilence()).isTrue();
  }

  @ParameterizedTest
  @EnumSource
  void closingEndsTheLinksThreads(Library library) {
    Set<Thread> before = Thread.getAllStackTraces().keySet();
    Link link = link(library, server, Setup.PATIENT);
    send(link, set("key", "v"));
    link.close();
    assertThat(link.submit(List.of(peek("key")))).isCompletedExceptionally();
    Waits.until(
        () ->
            Thread.getAllStackTraces().keySet().stream()
                .noneMatch(
                    one -> one.getName().startsWith("cacheaside-link") && !before.contains(one)));
  }
}
