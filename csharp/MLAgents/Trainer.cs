using System;
using System.Collections.Generic;
using System.Linq;
using StandIn;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.SideChannels;
using UnityEngine;

namespace Unity.MLAgents
{
    sealed class Row
    {
        public int Id, GroupId;
        public float Reward, GroupReward;
        public bool Done, Interrupted;
        public bool[] Mask;
        public (string Name, float[] Values)[] Observations;

        public Proto ToProto()
        {
            var row = new Proto().Add(7, Reward).Add(8, Done).Add(9, Interrupted).Add(10, Id).Add(11, Mask.Select(each => each ? 1 : 0));
            foreach (var (name, values) in Observations)
            {
                row.Add(13, new Proto().Add(1, new[] { values.Length }).Add(4, new Proto().Add(1, values)).Add(6, new[] { 1 }).Add(8, name));
            }
            return row.Add(14, GroupId).Add(15, GroupReward);
        }
    }

    /// <summary>The conversation with Python. The numbers are the fields of ML-Agents' protobuf messages.</summary>
    sealed class Trainer
    {
        const int k_Ok = 200, k_Closing = 400, k_Reset = 1, k_Quit = 2;

        readonly Dictionary<string, List<Row>> m_Rows = new Dictionary<string, List<Row>>();
        readonly Dictionary<string, ActionSpec> m_UnsentSpecs = new Dictionary<string, ActionSpec>();
        readonly Dictionary<(string, int), ActionBuffers?> m_Actions = new Dictionary<(string, int), ActionBuffers?>();
        readonly Action m_OnReset;
        bool m_Open = true;

        public Trainer(Action onReset)
        {
            m_OnReset = onReset;
            var capabilities = Enumerable.Range(1, 7).Aggregate(new Proto(), (all, field) => all.Add(field, true));
            var greeting = new Proto().Add(1, "AcademySingleton").Add(2, "1.5.0").Add(7, "3.0.0").Add(8, capabilities);
            var seed = Exchange(k_Ok, new Proto().Add(2, greeting)).Child(2).Int(1);
            // The first RESET finds no agent, but its side channels are served.
            SideChannelManager.Deliver(Exchange(k_Ok, null).Child(1).Child(5).Bytes);
            UnityEngine.Random.InitState(seed);
        }

        public void Expect(BehaviorParameters behavior)
        {
            if (m_Rows.TryAdd(behavior.WireName, new List<Row>()))
            {
                m_UnsentSpecs[behavior.WireName] = behavior.BrainParameters.ActionSpec;
            }
        }

        public void Put(BehaviorParameters behavior, Row row)
        {
            m_Rows[behavior.WireName].Add(row);
            m_Actions[(behavior.WireName, row.Id)] = null;
        }

        /// <summary>The agent's latest actions, after sending whatever rows are waiting.</summary>
        public ActionBuffers? ActionsFor(BehaviorParameters behavior, int id)
        {
            if (m_Rows.Values.Any(rows => rows.Count > 0))
            {
                Converse();
            }
            return m_Actions.GetValueOrDefault((behavior.WireName, id));
        }

        public void Close() => Exchange(k_Closing, null);

        void Converse()
        {
            var sent = m_Rows.ToDictionary(pair => pair.Key, pair => pair.Value.ToList());
            var input = Exchange(k_Ok, TakeOutput()).Child(1);
            SideChannelManager.Deliver(input.Child(5).Bytes);
            switch (input.Int(4))
            {
                case k_Reset: m_OnReset(); return;
                case k_Quit: Application.Quit(); return;
            }
            foreach (var entry in input.Children(1))
            {
                var name = entry.Child(1).Text;
                var rows = sent[name];
                foreach (var (row, action) in rows.Where(row => !row.Done).Zip(entry.Child(2).Children(1), (row, action) => (row, action)))
                {
                    // A decision that a terminal follows takes an action, which is thrown away.
                    if (!rows.Last(each => each.Id == row.Id).Done)
                    {
                        m_Actions[(name, row.Id)] = new ActionBuffers(action.Child(6).Floats().ToArray(), action.Child(7).Ints().ToArray());
                    }
                }
            }
        }

        Proto TakeOutput()
        {
            var (steps, specs) = (new Proto(), new Proto());
            foreach (var (name, rows) in m_Rows)
            {
                steps.Add(2, new Proto().Add(1, name).Add(2, rows.Aggregate(new Proto(), (all, row) => all.Add(1, row.ToProto()))));
                if (rows.Count > 0 && m_UnsentSpecs.Remove(name, out var spec))
                {
                    var actions = new Proto().Add(1, spec.NumContinuousActions).Add(2, spec.BranchSizes.Length).Add(3, spec.BranchSizes);
                    specs.Add(5, new Proto().Add(7, name).Add(8, true).Add(9, actions));
                }
                rows.Clear();
            }
            return new Proto().Add(1, steps.Add(3, SideChannelManager.Collect())).Add(2, specs.Bytes);
        }

        Proto Exchange(int status, Proto output)
        {
            var message = new Proto().Add(1, new Proto().Add(1, status));
            var reply = new Proto(m_Open ? World.Exchange((output == null ? message : message.Add(2, output)).Bytes) : null);
            m_Open = reply.Child(1).Int(1) == k_Ok;
            if (!m_Open)
            {
                Application.Quit();
            }
            return reply.Child(3);
        }
    }
}
