package io.cacheaside.internal.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.CacheasideException;
import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import io.cacheaside.internal.protocol.Reply;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;

/**
 * A command as a driver sends it.
 *
 * @param command null if it is one of Redis's own
 */
record WireCommand(byte[] name, byte[][] args, Command command) {
  private static final Set<Verb> ONCE = EnumSet.of(Verb.BUFADD, Verb.BUFPUT, Verb.NEAR);
  private static final byte[] WAIT = "WAIT".getBytes(UTF_8);

  static WireCommand of(Command command) {
    return new WireCommand(command.verb().bytes, command.args(), command);
  }

  static WireCommand of(String name, Object... args) {
    return new WireCommand(name.getBytes(UTF_8), Command.words(args), null);
  }

  /** A write to a buffer would count twice. The others mean nothing on another connection. */
  boolean isRepeatable() {
    return command == null ? !Arrays.equals(name, WAIT) : !ONCE.contains(command.verb());
  }

  /** A watcher's reply has each array's length ahead of it. */
  boolean isWatchers() {
    return command != null && command.verb() == Verb.NEAR;
  }

  /** A RELEASE for each lease in a reply that nobody is waiting for any more. */
  List<Command> releases(Reply reply) {
    List<Command> releases = new ArrayList<>();
    if (command == null || reply.error() != null) {
      return releases;
    }
    int at = 0;
    for (byte[] key : command.leasedKeys()) {
      if (reply.fields().get(at) instanceof CacheasideException) {
        at++;
        continue;
      }
      Answer answer = Answer.parse(reply.fields(), at);
      byte[] token = answer.token();
      if (token != null) {
        releases.add(Command.of(Verb.RELEASE, key, token));
      }
      at += answer.length();
    }
    return releases;
  }
}
