package mrmagics;

import java.util.Collection;
import java.util.Map;
import java.util.stream.Collectors;

/** Hadoop's own JSON library has another package name in each distribution. */
final class Json {
  static String of(Object value) {
    if (value instanceof Map) {
      return ((Map<?, ?>) value).entrySet().stream()
          .map(entry -> of(entry.getKey()) + ":" + of(entry.getValue()))
          .collect(Collectors.joining(",", "{", "}"));
    }
    if (value instanceof Collection) {
      return ((Collection<?>) value).stream().map(Json::of).collect(Collectors.joining(",", "[", "]"));
    }
    if (value instanceof Number) {
      return value.toString();
    }
    return String.valueOf(value).chars()
        .mapToObj(c -> c < ' ' || c == '"' || c == '\\' ? String.format("\\u%04x", c) : "" + (char) c)
        .collect(Collectors.joining("", "\"", "\""));
  }
}
