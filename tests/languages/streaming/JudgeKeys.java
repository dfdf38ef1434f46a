import java.io.*;
import java.util.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.lib.*;

/**
 * Answers each line "options|separator|reducers|keys in hex" with four: the sign of every comparison, and
 * the partitions by key fields, by the key as a string, and by the default hash.
 */
public class JudgeKeys {
  public static void main(String[] args) throws Exception {
    for (String line : new String(System.in.readAllBytes(), "UTF-8").split("\n")) {
      String[] parts = line.split("\\|", -1);
      JobConf conf = new JobConf(false);
      conf.set("mapreduce.map.output.key.field.separator", parts[1]);
      KeyFieldBasedPartitioner<Text, Text> whole = new KeyFieldBasedPartitioner<>();
      whole.configure(conf);
      conf.set("mapreduce.partition.keycomparator.options", parts[0]);
      conf.set("mapreduce.partition.keypartitioner.options", parts[0]);
      KeyFieldBasedComparator<Text, Text> comparator = new KeyFieldBasedComparator<>();
      KeyFieldBasedPartitioner<Text, Text> byFields = new KeyFieldBasedPartitioner<>();
      comparator.configure(conf);
      byFields.configure(conf);

      List<Text> keys = new ArrayList<>();
      for (String hex : parts[3].split(",", -1)) keys.add(new Text(HexFormat.of().parseHex(hex)));
      StringJoiner signs = new StringJoiner(" ");
      for (Text one : keys) {
        for (Text other : keys) {
          DataOutputBuffer a = new DataOutputBuffer(), b = new DataOutputBuffer();
          one.write(a);
          other.write(b);
          int order = comparator.compare(a.getData(), 0, a.getLength(), b.getData(), 0, b.getLength());
          signs.add("" + Integer.signum(order));
        }
      }
      System.out.println(signs);
      for (var partitioner : List.of(byFields, whole, new HashPartitioner<Text, Text>())) {
        StringJoiner numbers = new StringJoiner(" ");
        for (Text key : keys) numbers.add("" + partitioner.getPartition(key, null, Integer.parseInt(parts[2])));
        System.out.println(numbers);
      }
    }
  }
}
