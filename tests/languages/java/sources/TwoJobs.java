import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.mapred.lib.*;
import org.apache.hadoop.util.*;

/** The old API: counts tokens, then orders them by their count, into a SequenceFile. */
public class TwoJobs extends Configured implements Tool {
  public int run(String[] args) throws Exception {
    Path counts = new Path("counts");
    JobConf count = new JobConf(getConf(), TwoJobs.class);
    count.setMapperClass(TokenCountMapper.class);
    count.setReducerClass(LongSumReducer.class);
    count.setOutputKeyClass(Text.class);
    count.setOutputValueClass(LongWritable.class);
    count.setOutputFormat(SequenceFileOutputFormat.class);
    FileInputFormat.setInputPaths(count, args[0]);
    FileOutputFormat.setOutputPath(count, counts);
    JobClient.runJob(count);

    JobConf order = new JobConf(getConf(), TwoJobs.class);
    order.setInputFormat(SequenceFileInputFormat.class);
    order.setMapperClass(InverseMapper.class);
    order.setOutputFormat(SequenceFileOutputFormat.class);
    FileInputFormat.setInputPaths(order, counts);
    FileOutputFormat.setOutputPath(order, new Path(args[1]));
    JobClient.runJob(order);
    FileSystem.get(order).delete(counts, true);
    System.out.println("ordered " + getConf().get("greeting"));
    return 0;
  }

  public static void main(String[] args) throws Exception {
    System.exit(ToolRunner.run(new TwoJobs(), args));
  }
}
